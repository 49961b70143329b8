"""Taking data files: each is renamed into a directory of its own, and never read.

A file's row is committed before it is renamed, since only the row knows the path that it had.
"""

import os
import stat
from contextlib import ExitStack, suppress
from functools import partial

from spoold.errors import Refusal
from spoold.guard import copies
from spoold.intake import fs, proposals, survey
from spoold.intake.context import SpoolDir
from spoold.intake.held import Held
from spoold.intake.hot_folder import claim_folder, transfer, vetting
from spoold.intake.hot_folder.moving import Mover
from spoold.intake.settling import REPLACED, PendingFile
from spoold.intake.taking import Drop, Taker
from spoold.model.task import Proposal, Spec, Task
from spoold.store import claims, data_files
from spoold.store.data_files import DataFile
from spoold.system.loop import Coroutine, Steps

_FEW = 8  # files that are synced one by one; more are synced with their whole file system
_REPLACED = (
    "it is lost: another file took its name before it was taken. "
    "Upload it again, and give each upload a name of its own."
)
_LAPSE = (
    "uploads may have been lost: files arrived while the guard was dead, stalled or overrun. "
    "If a name was used twice just then, see which files were handled, and upload the others again."
)


class DataTaker(Taker):
    """Takes the files of a hot folder, in the steps that `Taker` lays down.

    It holds the row of each file that is claimed and has no task yet. Such a row is in the stage
    `taking`, and `tidy` takes up any that it does not hold, as after a crash.
    """

    def __init__(self, spool: SpoolDir, mover: Mover) -> None:
        super().__init__(spool)
        self._mover = mover
        self._rows: dict[PendingFile, DataFile] = {}
        # For the present group: its open directories, each with the way to it, by path.
        self._directories: dict[str, tuple[int, list[os.stat_result]]] = {}
        self._objections: dict[PendingFile, str | None] = {}
        self._ended: dict[PendingFile, tuple[DataFile, Task]] = {}  # rejected or skipped at once

    def take(self, group: list[PendingFile]) -> Coroutine:
        self._directories, self._objections, self._ended = {}, {}, {}
        if group[0].folder == REPLACED:
            self._reject_replaced(group)
        else:
            yield from super().take(group)

    def hold(self, file: PendingFile, stack: ExitStack) -> Held | None:
        if file.folder:
            held = Held(self._open_folder(file.folder, stack), file.path, self.spool.leases_work)
            stack.callback(held.close)
            return held
        parent, _, name = file.path.rpartition("/")
        if parent not in self._directories:
            way = [fs.fstat(self.spool.fd)]
            fd = stack.enter_context(fs.open_below(self.spool.fd, parent, way=way))
            self._directories[parent] = fd, way
        fd, way = self._directories[parent]
        held = Held(fd, name, self.spool.leases_work)
        stack.callback(held.close)
        folder = self._mover.config
        if not stat.S_ISREG(held.status.st_mode) or (
            folder.marker and not survey.has_marker(folder, fd, name)
        ):
            return None
        self._objections[file] = vetting.objection(self.spool.queue, way, held.status)
        return held

    def claim(self, held: dict[PendingFile, Held], stack: ExitStack) -> None:
        self.spool.context.guard.catch_up()  # so that `wait` knows of the files that these replaced
        queue, folder = self.spool.queue, claim_folder.choose(self.spool)
        rows: dict[PendingFile, DataFile] = {}
        fd = self._open_folder(folder, stack)
        inode = fs.fstat(self.spool.fd).st_ino  # tells whose a file is, even without its row
        with self.db.transaction():
            for file, each in held.items():
                token = f"{os.urandom(12).hex()}-{inode}"
                path = f"{folder}/{token}/{each.path}"
                fit_inode = None if self._objections[file] else str(each.status.st_ino)
                rows[file] = DataFile(token, queue.name, file.name, path, inode=fit_inode)
                data_files.save(self.db, rows[file])
        for file, row in rows.items():
            parent, name = held[file].directory, held[file].path
            claim_folder.make_room(fd, row.token, queue.uid)
            if self.move_into(held, file, folder, fd, f"{row.token}/{name}"):
                self._rows[file] = row
                self._claim_marker(parent, name, fd, row.token)

    def sync(self, held: dict[PendingFile, Held]) -> Coroutine:
        """Sync the files too: uploaders seldom do, and the task has no other copy of the bytes."""
        loop = self.spool.context.loop
        if len(held) > _FEW:
            return transfer.in_thread(loop, transfer.sync_file_system, self.spool.fd)
        fds = [each.fd for each in held.values() if each.fd is not None]
        fds += [self.spool.fd, *(fd for fd, _ in self._directories.values())]
        paths = [os.path.dirname(self._rows[file].path) for file in held]
        paths += {os.path.dirname(file.folder) for file in held}
        return transfer.in_thread(loop, partial(transfer.sync, paths), *fds)

    def examine(self, file: PendingFile, held: Held) -> Steps[Drop]:
        queue, row = self.spool.queue, self._rows[file]
        task = self.new_task(file, "data", queue.uid)
        spec = Spec({}, argv=self._mover.config.command(queue.command_shell, row.path))
        try:
            if not row.inode:
                raise Refusal(self._objections.get(file) or vetting.UNREADABLE)
            if not vetting.is_same_or_public(held.status, row.inode):
                raise Refusal("it was swapped for something else while it was being taken.")
            self._make_readable(held)
            check = self.spool.context.check
            proposal = yield from proposals.examine(Proposal(task, spec), queue, check)
            return Drop(file, held, proposal)
        except Refusal as refusal:
            return Drop(file, held, Proposal(task, spec), str(refusal))

    def where_kept(self, drop: Drop) -> str:
        return f"It is kept in {self._mover.top(succeeded=False)}"

    def record(self, drop: Drop, task: Task | None) -> None:
        row = self._rows[drop.file]
        self._ended.pop(drop.file, None)
        if task and (task := self.spool.context.acceptor.task(task.id)).ended_at:
            row = row._replace(stage="leaving", task=task.id)
            if self._mover.can_move_at_once(row):
                row = self._mover.with_place(row, task)
                self._ended[drop.file] = row, task
            self._mover.wake()
        elif task:
            row = row._replace(stage="claimed", task=task.id)
        data_files.save(self.db, row)

    def let_go(self, drop: Drop) -> None:
        del self._rows[drop.file]
        if drop.file in self._ended:
            self._mover.leave_at_once(*self._ended[drop.file])

    def tidy(self) -> None:
        """Take up each claim that has no task, and drop its row if the file never came."""
        self._rows = {file: row for file, row in self._rows.items() if file.is_pending}
        known = {row.token for row in self._rows.values()}
        rows = data_files.under_way(self.db, self.spool.queue.name, "taking")
        if not (rows := [row for row in rows if row.token not in known]):
            return
        if not self.spool.worker.can_reach({*map(claim_folder.of, rows)}):
            self.needs_tidying = True
            return
        found = {row.token: self._take_up(row) for row in rows}
        self.spool.settle([*filter(None, found.values())])
        with self.db.transaction():
            for token in [token for token, file in found.items() if not file]:
                data_files.remove(self.db, token)
        self._mover.wake()  # which removes the claim folder if it is empty

    def _reject_replaced(self, files: list[PendingFile]) -> None:
        """Claim each of the guard's records until it is removed, lest a crash report it twice."""
        folder = f"{REPLACED} {self.spool.queue.name}"
        reported = claims.of(self.db, folder)
        with self.db.transaction():
            for file in [file for file in files if file.path not in reported]:
                if file.copy:
                    claims.add(self.db, folder, file.path, None)
                task = self.new_task(file, "data", self.spool.queue.uid)
                why = _LAPSE if file.copy and file.copy.kind == copies.LAPSE else _REPLACED
                self.spool.context.acceptor.reject(Proposal(task, Spec({})), why)
        for file in files:
            if file.copy:
                parent, _, name = file.path.rpartition("/")
                with suppress(OSError), fs.open_below(self.spool.fd, parent) as fd:
                    fs.unlink(name, dir_fd=fd)
            self.spool.settling.forget(file)
        with self.db.transaction():
            for file in files:
                claims.remove(self.db, folder, file.path)

    def _take_up(self, row: DataFile) -> PendingFile | None:
        folder = claim_folder.of(row)
        parent, _, name = row.name.rpartition("/")
        path = f"{row.token}/{name}"
        with suppress(FileNotFoundError), claim_folder.opened(folder) as fd:
            try:
                status = fs.lstat(path, dir_fd=fd)
            except FileNotFoundError:
                with suppress(OSError):
                    fs.rmdir(row.token, dir_fd=fd)
                return None
            with suppress(OSError), fs.open_below(self.spool.fd, parent) as origin:
                self._claim_marker(origin, name, fd, row.token)
            file = self.spool.settling.see(folder, path, status, row.name)
            self._rows[file] = row
            return file
        return None

    def _open_folder(self, path: str, stack: ExitStack) -> int:
        if path not in self._directories:
            fd = stack.enter_context(claim_folder.opened(path, create=True))
            self._directories[path] = fd, []
        return self._directories[path][0]

    def _claim_marker(self, parent: int, name: str, folder: int, token: str) -> None:
        if marker := self._mover.config.marker:
            with suppress(OSError):
                transfer.rename_new(parent, name + marker, folder, f"{token}/{name}{marker}")

    def _make_readable(self, held: Held) -> None:
        """Give a file to the queue's user if its uploader has kept it private."""
        uid = self.spool.queue.uid
        if held.fd is not None and held.status.st_nlink == 1 and not held.is_readable_by(uid):
            with suppress(PermissionError):  # as on NFS; the handler will then say so
                fs.fchown(held.fd, uid, -1)
                held.status = fs.fstat(held.fd)
