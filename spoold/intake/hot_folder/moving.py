"""Moving a claimed file to `done` or `failed` when its task ends, and back for a retry.

Where a file is to go is committed with its task's end, and the rename follows at once, before any
`wait` is answered. A coroutine does the rest: it copies to other file systems, finishes what a
crash has cut short, syncs, and only then records that the file has left. Where a mount may hang,
the coroutine also chooses the place and renames, and a `wait` waits for it.
"""

import errno
import os
import stat
from collections.abc import Callable, Container
from contextlib import ExitStack, closing, suppress
from functools import partial

from spoold.config import accounts, trust
from spoold.config.hot_folder import DELETE, HotFolder
from spoold.errors import BadConfig
from spoold.guard import copies
from spoold.intake import fs
from spoold.intake.context import SpoolDir
from spoold.intake.hot_folder import claim_folder, transfer, vetting
from spoold.intake.worker import Rounds
from spoold.model.task import State, Task
from spoold.store import data_files, tasks
from spoold.store.data_files import DataFile, Stage
from spoold.store.database import Database, Unavailable
from spoold.system.io_thread import blocking
from spoold.system.loop import Coroutine, Flag, Steps, Timer

_GATHERING, _AFTER_TROUBLE = 0.15, 3.0
_PIECE = 500
_SLOW_TO_DELETE = 16 << 20


def follow(db: Database, task: Task, mover: "Mover | None") -> None:
    """Set a task's file on its way, within the transaction that ends or reopens the task."""
    if not (file := data_files.of_task(db, task.id)):
        return
    if task.ended_at and file.stage == "claimed":
        file = file._replace(stage="leaving", place=None)
        if mover and mover.can_move_at_once(file):
            file = mover.with_place(file, task)
            db.on_commit(partial(mover.leave_at_once, file, task))
    elif task.ended_at and file.stage == "missing":
        file = file._replace(stage="left", queue=task.queue)
    elif not task.ended_at and file.stage == "left":
        file = file._replace(stage="returning", queue=task.queue)
    data_files.save(db, file)
    if mover:
        mover.wake()


class Mover:
    """Moves the files of one hot folder.

    It holds no files: its work is the queue's rows that are `leaving` or `returning`. A place is
    committed before a file is moved there, and each move can be repeated, so a crash loses nothing.
    `follow`, the taker and the sweep wake it, and `Spool` runs `keep_moving` on its worker.
    """

    def __init__(self, spool: SpoolDir) -> None:
        self._spool = spool
        self._loop = spool.context.loop
        self._db = spool.context.acceptor.db
        self.rounds = Rounds()
        self._retry: Timer | None = None
        self.wake()

    @property
    def config(self) -> HotFolder:
        assert self._spool.queue.hot_folder
        return self._spool.queue.hot_folder

    def top(self, *, succeeded: bool) -> str:
        """Return the path of `done` or `failed`."""
        directory = self.config.directory_for(succeeded)
        return os.path.normpath(os.path.join(self._spool.queue.spool, directory))

    def wake(self) -> None:
        self.rounds.is_due.set()

    def can_move_at_once(self, file: DataFile) -> bool:
        """Tell whether a file's place can be chosen in a transaction, since no mount can hang."""
        worker = self._spool.worker
        return worker.is_inline and worker.can_reach([claim_folder.of(file)])

    def next_round(self, task_ids: Container[int]) -> Flag | None:
        """If any of these tasks' files is to leave, return a flag that is set once it was tried."""
        files = data_files.under_way(self._db, self._spool.queue.name, "leaving")
        if not any(file.task in task_ids for file in files if file.task):
            return None
        self.wake()
        return self.rounds.next

    def with_place(self, file: DataFile, task: Task | None, *, apart: bool = False) -> DataFile:
        """Choose where a file goes: to its own path if that is free, and else to a numbered one."""
        if _is_free(os.path.dirname(file.path)):
            return file._replace(place=file.path)
        if self._is_deleted(task) or not fs.lexists(file.path):
            return file._replace(place=None)
        top = self.top(succeeded=_has_succeeded(task))
        stem, extension = os.path.splitext(file.name)
        for name in () if apart else (file.name, f"{stem}.{file.task}{extension}"):
            place = f"{top}/{name}"
            is_free = all(map(_is_free, {place, place + self.config.marker}))
            if is_free and not data_files.is_reserved(self._db, place):
                return file._replace(place=place)
        return file._replace(place=f"{top}/{file.task}-{os.urandom(4).hex()}/{file.name}")

    def leave_at_once(self, file: DataFile, task: Task) -> None:
        """Move a file if that is quick. If not, or if it fails, the coroutine sees to it."""
        with suppress(OSError, BadConfig), closing(self._leave(file, task)) as steps:
            next(steps, None)

    def keep_moving(self) -> Coroutine:
        while True:
            yield self.rounds.is_due
            yield self._loop.after(_GATHERING)  # so that many files share a sync and a commit
            self.rounds.begin()
            yield from self._move_all("leaving", self._send_off)
            yield from self._move_all("returning", self._bring_back)
            with suppress(OSError):
                fs.remove_if_empty(claim_folder.choose(self._spool))
            self.rounds.current.set()

    def _move_all(self, stage: Stage, step: Callable[[DataFile], Steps[DataFile]]) -> Coroutine:
        queue = self._spool.queue.name
        after = ""
        try:
            while files := data_files.under_way(self._db, queue, stage, after, _PIECE):
                folders = {claim_folder.of(file) for file in files}
                targets = {os.path.dirname(file.place) for file in files if file.place}
                if not self._spool.worker.can_reach(folders | targets):
                    yield None  # the next piece runs on the thread
                yield from self._move(files, step)
                for folder in folders:
                    fs.remove_if_empty(folder)
                after = files[-1].token
        except (OSError, Unavailable) as error:
            self._report(error)

    def _move(
        self, files: list[DataFile], step: Callable[[DataFile], Steps[DataFile]]
    ) -> Coroutine:
        moved = []
        for file in files:
            try:
                moved.append((yield from step(file)))
            except (OSError, BadConfig) as error:
                self._report(error)
        paths = {os.path.dirname(path) for f in moved for path in (f.place, f.path) if path}
        paths |= set(map(claim_folder.of, moved))
        yield from transfer.in_thread(self._loop, partial(transfer.sync, paths))
        with self._db.transaction():
            for file in moved:
                self._record_arrival(file)

    def _record_arrival(self, file: DataFile) -> None:
        """Store where a file is now, and turn it round if its task has changed meanwhile."""
        if not (stored := data_files.get(self._db, file.token)) or stored.path != file.path:
            return  # the sweep has found it elsewhere
        if not (task := tasks.get(self._db, file.task or 0)) and file.stage != "claimed":
            data_files.remove(self._db, file.token)
            return
        if not task or task.ended_at:
            stage: Stage = "leaving" if file.stage == "claimed" else "left"
        else:
            stage = "returning" if file.stage == "left" else file.stage
        data_files.save(self._db, file._replace(stage=stage))
        if stage in ("leaving", "returning"):
            self.wake()
        elif task and not task.ended_at:
            self._spool.context.acceptor.review(task)

    def _send_off(self, file: DataFile) -> Steps[DataFile]:
        if _is_free(os.path.dirname(file.path)):  # it has left at once, as most do
            is_lost = not file.place and not self.can_move_at_once(file)
            return file._replace(stage="left", place=file.path if is_lost else file.place)
        task = tasks.get(self._db, file.task or 0)
        if not file.place and not self._is_deleted(task) and fs.lexists(file.path):
            file = self._commit(self.with_place(file, task))
        try:
            yield from self._leave(file, task)
        except (FileExistsError, NotADirectoryError):  # someone has taken its place, or its way
            if not fs.lexists(file.path):
                raise
            file = self._commit(self.with_place(file, task, apart=True))
            yield from self._leave(file, task)
        return file._replace(stage="left")

    def _leave(self, file: DataFile, task: Task | None) -> Coroutine:
        """Empty and remove a file's claim directory. It yields only if there is slow work."""
        name = os.path.basename(file.name)
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(claim_folder.opened(claim_folder.of(file)))
                source = stack.enter_context(fs.open_below(folder, file.token))
            except FileNotFoundError:
                return
            entries = sorted(fs.listdir(source), key=lambda entry: entry != name)
            if self._is_deleted(task):
                for entry in {name, name + self.config.marker}.intersection(entries):
                    yield from self._delete(source, entry)
                entries = fs.listdir(source)
            if entries:
                place = file.place or f"{self.top(succeeded=_has_succeeded(task))}/{file.name}"
                parent, new_name = os.path.split(place)
                target = stack.enter_context(self._open(parent, make=True))
            for entry in entries:
                # Its marker, and whatever its handler has left beside it, go with it.
                wanted = new_name + entry[len(name) :] if entry.startswith(name) else entry
                try:
                    yield from self._carry(source, entry, target, wanted, file)
                except FileExistsError:
                    if entry == name:
                        raise
                    yield from self._carry(source, entry, target, f"{file.task}.{entry}", file)
            fs.rmdir(file.token, dir_fd=folder)

    def _return(self, file: DataFile, place: str) -> Coroutine:
        """Move a file and its marker back to where its handler expects them."""
        parent, old_name = os.path.split(place)
        name = os.path.basename(file.name)
        way: list[os.stat_result] = []
        with self._open(parent, make=False, way=way) as source:
            status = fs.lstat(old_name, dir_fd=source)
            is_same = str(status.st_ino) == file.inode and stat.S_ISREG(status.st_mode)
            if not is_same and vetting.objection(self._spool.queue, way, status):
                return
            with claim_folder.opened(claim_folder.of(file), create=True) as folder:
                claim_folder.make_room(folder, file.token, self._spool.queue.uid)
                with fs.open_below(folder, file.token) as target:
                    for end in dict.fromkeys(["", self.config.marker]):
                        yield from self._carry(source, old_name + end, target, name + end, file)

    def _bring_back(self, file: DataFile) -> Steps[DataFile]:
        if file.place and not fs.lexists(file.path):  # its claim folder may be another by now
            name = os.path.basename(file.path)
            file = file._replace(path=f"{claim_folder.choose(self._spool)}/{file.token}/{name}")
            with self._db.transaction():
                data_files.relocate(self._db, file)
        if file.place:
            with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                yield from self._return(file, file.place)
        with suppress(OSError):
            if stat.S_ISREG(fs.lstat(file.path).st_mode):
                return file._replace(stage="claimed", place=None)
        return file._replace(stage="missing")

    def _open(
        self, path: str, *, make: bool, way: list[os.stat_result] | None = None
    ) -> fs.Directory:
        """Open a directory in `done` or `failed`, following no link that an uploader may make."""
        tops = [self.top(succeeded=True), self.top(succeeded=False)]
        top = next((each for each in tops if f"{path}/".startswith(f"{each}/")), path)
        with self._open_top(top, make) as fd:
            if way is not None:
                way.append(fs.fstat(fd))
            maker = _make_like_parent if make else None
            return fs.open_below(fd, path.removeprefix(top), way=way, make=maker)

    def _open_top(self, top: str, make: bool) -> fs.Directory:
        spool, maker = self._spool.queue.spool, self._make_top if make else None
        if top.startswith(f"{spool}/"):
            return fs.open_below(self._spool.fd, top.removeprefix(spool), make=maker)
        anchor = blocking(trust.nearest_existing)(top)
        with fs.Directory(blocking(trust.open_directory)(anchor)) as fd:
            return fs.open_below(fd, top.removeprefix(anchor), make=maker)

    def _make_top(self, parent: int, name: str) -> None:
        account = accounts.account(self._spool.queue.uid)
        _make(parent, name, self._spool.queue.uid, account.identity.gid if account else -1, 0o750)

    def _carry(self, source: int, name: str, target: int, new: str, file: DataFile) -> Coroutine:
        try:
            transfer.rename_new(source, name, target, new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copy = partial(transfer.copy_over, name, new, copies.PREFIX + file.token)
            yield from self._slowly(copy, source, target)

    def _delete(self, directory: int, name: str) -> Coroutine:
        status = fs.lstat(name, dir_fd=directory)
        if status.st_size > _SLOW_TO_DELETE:
            yield from self._slowly(lambda fd: fs.unlink(name, dir_fd=fd), directory)
        elif not stat.S_ISDIR(status.st_mode):
            fs.unlink(name, dir_fd=directory)

    def _slowly(self, work: Callable[..., None], *fds: int) -> Coroutine:
        yield None  # `leave_at_once` gives up here, before the work has begun
        yield from transfer.in_thread(self._loop, work, *fds)

    def _is_deleted(self, task: Task | None) -> bool:
        return self.config.done == DELETE and _has_succeeded(task)

    def _commit(self, file: DataFile) -> DataFile:
        with self._db.transaction():
            data_files.save(self._db, file)
        return file

    def _report(self, error: Exception) -> None:
        self._spool.report(error, "moving files on from")
        if self._retry:
            self._retry.cancel()
        self._retry = self._loop.call_later(_AFTER_TROUBLE, self.wake)


def _has_succeeded(task: Task | None) -> bool:
    return bool(task and task.state == State.SUCCEEDED)


def _is_free(path: str) -> bool:
    try:
        fs.lstat(path)
    except OSError as error:
        return error.errno == errno.ENOENT
    return False


def _make_like_parent(parent: int, name: str) -> None:
    status = os.fstat(parent)
    _make(parent, name, status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode))


def _make(parent: int, name: str, uid: int, gid: int, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        with fs.open_below(parent, name) as fd, suppress(PermissionError):
            if os.fstat(fd).st_uid == os.geteuid() and not os.listdir(fd):  # not swapped meanwhile
                os.fchmod(fd, mode)
                os.fchown(fd, uid, gid)
