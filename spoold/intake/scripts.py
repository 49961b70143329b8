"""Taking dropped scripts: each is read, stored with its task, and removed from the spool."""

import os
import stat
import time
from contextlib import ExitStack, closing, suppress

from spoold.config import accounts
from spoold.config.file import Queue
from spoold.errors import Refusal
from spoold.guard import copies
from spoold.intake import fs, proposals
from spoold.intake.context import SpoolDir
from spoold.intake.held import Busy, Held
from spoold.intake.script_folder import ScriptFolder
from spoold.intake.settling import PendingFile
from spoold.intake.taking import Drop, Taker
from spoold.model import script
from spoold.model.names import is_batch, is_deleted
from spoold.model.task import Proposal, Spec, Task
from spoold.reporting import journal
from spoold.store import claims, tasks
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.system.io_thread import blocking
from spoold.system.loop import Coroutine, Steps

_ADVICE = "Write the script elsewhere, and then copy it in."
_FLAWS = {
    copies.TAIL: "it is only the tail of a script: it was appended after the first part had been "
    f"taken. {_ADVICE}",
    copies.MIXED: "a second writer overwrote it while the first still had it open, so it may be a "
    f"mix of two scripts. {_ADVICE}",
    copies.LOST: "it is lost: its name was written again before it could be kept. Unless that was "
    "an append, drop it again, and give each script a name of its own, or use `spoold submit`.",
    copies.REPLACED: "it was replaced: another file in the spool was renamed over it, as by "
    "`sed -i` or `mv`, and that one runs. If this one should run too, drop it again.",
    copies.LAPSE: "scripts may have been lost: the spool was written while its guard was dead, "
    "stalled or overrun. If a name was written more than once just then, see which scripts ran, "
    "and drop the others again. Two that were written at once may have run as a mix.",
}
_NOT_FILES = {
    stat.S_IFLNK: "it is a symbolic link. Copy the file itself.",
    stat.S_IFDIR: "it is a directory. Give it to `spoold submit`, or copy the scripts in it.",
    stat.S_IFIFO: "it is a FIFO. Drop a regular file.",
}


class ScriptTaker(Taker):
    """Takes the files of a spool of scripts. Each group passes through its own claim folder.

    It holds the open claim folders. One stays until none of its files is pending, and the database
    says which of them are accepted, so `adopt` can finish a folder that a crash has left.
    """

    group_bytes = 1 << 20

    def __init__(self, spool: SpoolDir) -> None:
        super().__init__(spool)
        self._folders: dict[str, ScriptFolder] = {}
        self._in_use: ScriptFolder | None = None
        self._began = 0  # when the present group began, in nanoseconds

    def close(self) -> None:
        for folder in self._folders.values():
            folder.close()

    def take(self, group: list[PendingFile]) -> Coroutine:
        self._in_use, self._began = self._folders.get(group[0].folder), time.time_ns()
        try:
            yield from super().take(group)
        finally:
            self._in_use = None

    def hold(self, file: PendingFile, stack: ExitStack) -> Held | None:
        if file.folder and not self._in_use:  # someone has emptied it
            raise FileNotFoundError
        directory = self._in_use.fd if self._in_use else self.spool.fd
        bypass = self.spool.context.guard.bypass(directory)
        held = Held(directory, file.path, self.spool.leases_work, bypass)
        stack.callback(held.close)
        is_empty = held.fd is not None and not held.status.st_size
        return None if is_empty and not file.folder and not file.copy else held

    def claim(self, held: dict[PendingFile, Held], stack: ExitStack) -> None:
        self.spool.context.guard.catch_up()  # it may have to set one of them aside
        name = self.spool.claim_prefix + os.urandom(6).hex()
        self._in_use = self._folders[name] = ScriptFolder(self.spool.fd, name, create=True)
        for file in list(held):
            self.move_into(held, file, name, self._in_use.fd, file.path)

    def sync(self, held: dict[PendingFile, Held]) -> Coroutine:
        assert self._in_use
        fs.fsync(self._in_use.fd)
        fs.fsync(self.spool.fd)
        yield from ()

    def interrupt(self, file: PendingFile, held: Held) -> None:
        """Read the file while the lease still holds the writer up. The guard may have missed it."""
        if held.fd is not None and held.is_in_place():
            file.interrupted = blocking(copies.snapshot)(held.fd), self._began

    def examine(self, file: PendingFile, held: Held) -> Steps[Drop]:
        queue = self.spool.queue
        task = self.new_task(file, "script", _dropper(held, queue))
        self._keep_overwritten(file, held)
        try:
            if file.copy and file.copy.kind in _FLAWS:
                raise Refusal(_FLAWS[file.copy.kind])
            source = _contents(held, queue)
            if self._seems_a_tail(file, source):
                raise Refusal(f"{_FLAWS[copies.TAIL]} If it is whole, start it with a #! line.")
            bare = task._replace(kind="batch") if is_batch(file.name) else task
            proposal = Proposal(bare, Spec({}, file.name), source)
            check = self.spool.context.check
            return Drop(file, held, (yield from proposals.examine(proposal, queue, check)))
        except Refusal as refusal:
            return Drop(file, held, Proposal(task, Spec({}, file.name)), str(refusal))

    def where_kept(self, drop: Drop) -> str:
        path = self._folders[drop.file.folder].aside(drop.file.path)
        return "" if _is_lost(drop.file.path) else f"It is kept at {self.spool.queue.spool}/{path}"

    def record(self, drop: Drop, task: Task | None) -> None:
        if task:
            read_as = None if drop.objection else _stamp(drop.held.status)
            claims.add(self.db, drop.file.folder, drop.file.path, read_as)
        else:
            claims.remove(self.db, drop.file.folder, drop.file.path)

    def let_go(self, drop: Drop) -> None:
        folder = self._folders[drop.file.folder]
        with suppress(OSError):  # tidying the folder tries again, and reports it
            if drop.objection:
                _set_aside(folder, drop.file.path)
            else:
                folder.unlink(drop.file.path)

    def adopt(self, folder: str) -> None:
        if folder not in self._folders:
            with suppress(OSError):  # then it is not ours
                self._folders[folder] = ScriptFolder(self.spool.fd, folder)
                self._tidy(self._folders[folder])

    def tidy(self) -> None:
        for folder in list(self._folders.values()):
            if folder is not self._in_use and not self.spool.settling.has_any_in(folder.name):
                self._tidy(folder)

    def _tidy(self, folder: ScriptFolder) -> None:
        """Have the files in a folder that are not accepted taken, and remove the others and it."""
        settling, waiting = self.spool.settling, []
        try:
            names = fs.listdir(folder.fd)
            accepted = claims.of(self.db, folder.name) if names else {}
            waiting = [name for name in names if name not in accepted and not is_deleted(name)]
            seen = [settling.see(folder.name, n, fs.lstat(n, dir_fd=folder.fd)) for n in waiting]
            self.spool.settle(seen)
            for name in accepted.keys() & names:
                self._dispose(folder, name, accepted[name])
            if any(map(is_deleted, names)):  # it cannot be removed until that file is closed
                self.needs_tidying = True
            elif not waiting:
                folder.remove()
                with self.db.transaction():
                    claims.forget(self.db, folder.name)
        except (OSError, Unavailable) as error:
            self.spool.report(error)
            self.needs_tidying = True
        if not waiting:  # if it is still there, the next scan opens it again
            self._folders.pop(folder.name).close()

    def _dispose(self, folder: ScriptFolder, name: str, read_as: str | None) -> None:
        with suppress(Busy), closing(Held(folder.fd, name, self.spool.leases_work)) as held:
            if read_as == _stamp(held.status) and held.is_intact():
                folder.unlink(name)
                return
        _set_aside(folder, name)
        if read_as:
            kept = f"{self.spool.queue.spool}/{folder.aside(name)}"
            journal.warning(
                f"{name} changed after it was accepted. The later bytes are kept at {kept}"
            )

    def _keep_overwritten(self, file: PendingFile, held: Held) -> None:
        """Drop again what a writer overwrote during the claim, unless the guard has done so."""
        if file.interrupted and held.fd is not None:
            (earlier, claimed_at), file.interrupted = file.interrupted, None
            now = blocking(copies.snapshot)(held.fd)
            self.spool.context.guard.catch_up()
            self.spool.context.watcher.catch_up()
            if file.copied_at < claimed_at and not now.content.startswith(earlier.content):
                draft = f"{self.spool.claim_prefix}draft"
                blocking(copies.keep)(self.spool.fd, copies.KEPT, file.name, earlier, draft)

    def _seems_a_tail(self, file: PendingFile, source: bytes) -> bool:
        """Judge by content where the guard cannot see that a file was opened for appending."""
        if source.startswith(b"#!") or file.copy:
            return False
        if self.spool.context.guard.bypass(self.spool.fd):
            return False
        since = time.time() - copies.TAIL_WITHIN
        last = History(self.db, 0).newest(file.name, self.spool.queue.name)
        if not last or not since < last.accepted_at < file.arrived / 1e9:
            return False
        is_headless = not script.tidy(source).startswith(b"#!")
        return is_headless and tasks.source(self.db, last.id).startswith(b"#!")


def _stamp(status: os.stat_result) -> str:
    """Return what is stored with a claim, to tell later whether its file has changed."""
    return f"{status.st_size} {status.st_mtime_ns}"


def _is_lost(file_name: str) -> bool:
    return bool((copy := copies.parse(file_name)) and copy.kind in (copies.LOST, copies.LAPSE))


def _set_aside(folder: ScriptFolder, name: str) -> None:
    if _is_lost(name):
        folder.unlink(name)
    else:
        folder.move_aside(name)


def _contents(held: Held, queue: Queue) -> bytes:
    if not stat.S_ISREG(held.status.st_mode):
        kind = stat.S_IFMT(held.status.st_mode)
        raise Refusal(_NOT_FILES.get(kind, "it is a device or a socket. Drop a regular file."))
    # Else a link to a secret would be run, and quoted in error messages, for the queue's user.
    if held.fd is None or not (
        held.is_readable_by(queue.uid) or _dropper(held, queue) != queue.uid
    ):
        user = accounts.user_name(queue.uid)
        raise Refusal(f"{user} cannot read it. Make it readable, or give it to {user}.")
    if not held.status.st_size:
        raise Refusal("it was emptied while it was being taken. Drop it again.")
    if held.status.st_size > script.MAX_SIZE:
        raise Refusal(script.TOO_LARGE)
    source = fs.pread(held.fd, held.status.st_size, 0)
    script.require_whole(source)
    return source


def _dropper(held: Held, queue: Queue) -> int:
    """Return a drop's submitter. A member of the queue's group is that of their own files."""
    if queue.drop_group is None:
        return queue.uid
    owner = accounts.account(held.status.st_uid)
    return owner.identity.uid if owner and owner.identity.is_in(queue.drop_group) else queue.uid
