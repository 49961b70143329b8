"""Moving a claimed file to `done` or `failed` when its task ends, and back for a retry.

Where a file is to go is committed with its task's end, and the rename follows at once, before any
`wait` is answered. A coroutine does the rest: it copies to other file systems, finishes what a
crash has cut short, syncs, and only then records that the file has left. Where a mount may hang,
the coroutine also chooses the place and renames, and a `wait` waits for it.
"""

import errno
import os
import stat
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from spoold.config import accounts, trust
from spoold.config.hot_folder import DELETE, HotFolder
from spoold.errors import BadConfig
from spoold.guard import copies
from spoold.intake import fs, walking
from spoold.intake.context import SpoolDir
from spoold.intake.hot_folder import claim_folder, transfer, vetting
from spoold.model.task import State, Task
from spoold.store import data_files, tasks
from spoold.store.data_files import DataFile, Stage
from spoold.store.database import Database, Unavailable
from spoold.system.io_thread import blocking
from spoold.system.loop import Coroutine, Flag, Steps

_GATHERING, _AFTER_TROUBLE = 0.15, 3.0
_PIECE = 500
_SLOW_TO_DELETE = 16 << 20

# Each yield of a move is work for a thread: a function, and the descriptors that it takes.
Move = Generator[tuple[Callable[..., None], tuple[int, ...]], None, None]


def follow(db: Database, task: Task, mover: "Mover | None") -> None:
    """Set a task's file on its way, within the transaction that ends or reopens the task."""
    if not (file := data_files.of_task(db, task.id)):
        return
    if task.ended_at and file.stage == "claimed":
        file = file._replace(stage="leaving", place=None)
        if mover and mover.can_move_at_once(file):
            file = mover.with_place(file, task)
            db.on_commit(partial(mover.leave_at_once, file, task))
    elif file.stage == ("missing" if task.ended_at else "left"):
        file = file._replace(stage="left" if task.ended_at else "returning", queue=task.queue)
    data_files.save(db, file)
    if mover:
        mover.wake()


class Mover:
    """Moves the files of one hot folder."""

    def __init__(self, spool: SpoolDir) -> None:
        self._spool = spool
        self._loop = spool.context.loop
        self._acceptor = spool.context.acceptor
        self._db = self._acceptor.db
        self._has_work = Flag()
        self._has_work.set()
        self._this_round, self._next_round = Flag(), Flag()
        self._is_retrying = False

    @property
    def config(self) -> HotFolder:
        assert self._spool.queue.hot_folder
        return self._spool.queue.hot_folder

    def top(self, *, succeeded: bool) -> str:
        """Return the path of `done` or `failed`."""
        directory = self.config.directory_for(succeeded)
        return os.path.normpath(os.path.join(self._spool.queue.spool, directory))

    def wake(self) -> None:
        self._has_work.set()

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
        return self._next_round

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
            yield self._has_work
            yield self._loop.after(_GATHERING)  # so that many files share a sync and a commit
            self._has_work.clear()
            self._this_round, self._next_round = self._next_round, Flag()
            yield from self._move_all("leaving", self._send_off)
            yield from self._move_all("returning", self._bring_back)
            with suppress(OSError):
                claim_folder.remove_if_empty(claim_folder.choose(self._spool))
            self._this_round.set()

    def close(self) -> None:
        self._this_round.set()
        self._next_round.set()

    def _move_all(self, stage: Stage, step: Callable[[DataFile], Steps[DataFile]]) -> Coroutine:
        after, queue = "", self._spool.queue.name
        try:
            while files := data_files.under_way(self._db, queue, stage, after, _PIECE):
                directories = {*map(claim_folder.of, files)}
                directories |= {os.path.dirname(file.place) for file in files if file.place}
                if not self._spool.worker.can_reach(directories):
                    yield None
                yield from self._move(files, step)
                for folder in {*map(claim_folder.of, files)}:
                    claim_folder.remove_if_empty(folder)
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
        yield from transfer.in_thread(self._loop, partial(transfer.sync_directories, paths))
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
            self._acceptor.review(task)

    def _send_off(self, file: DataFile) -> Steps[DataFile]:
        if _is_free(os.path.dirname(file.path)):  # it has left at once, as most do
            is_lost = not file.place and not self.can_move_at_once(file)
            return file._replace(stage="left", place=file.path if is_lost else file.place)
        task = tasks.get(self._db, file.task or 0)
        if not file.place and not self._is_deleted(task) and fs.lexists(file.path):
            file = self._commit(self.with_place(file, task))
        try:
            yield from self._patiently(self._leave(file, task))
        except (FileExistsError, NotADirectoryError):  # someone has taken its place, or its way
            if not fs.lexists(file.path):
                raise
            file = self._commit(self.with_place(file, task, apart=True))
            yield from self._patiently(self._leave(file, task))
        return file._replace(stage="left")

    def _leave(self, file: DataFile, task: Task | None) -> Move:
        """Empty and remove a file's claim directory, and yield each piece of slow work."""
        name = os.path.basename(file.name)
        with ExitStack() as stack:
            try:
                folder = stack.enter_context(
                    claim_folder.opened(claim_folder.of(file), create=False)
                )
                source = stack.enter_context(walking.opened(folder, file.token))
            except FileNotFoundError:
                return
            entries = sorted(fs.listdir(source), key=lambda entry: entry != name)
            if self._is_deleted(task):
                for entry in {name, name + self.config.marker}.intersection(entries):
                    yield from _delete(source, entry)
                entries = fs.listdir(source)
            if entries:
                place = file.place or f"{self.top(succeeded=_has_succeeded(task))}/{file.name}"
                parent, new_name = os.path.split(place)
                target = stack.enter_context(self._opened(parent, make=True))
            for entry in entries:
                # Its marker, and whatever its handler has left beside it, go with it.
                wanted = new_name + entry[len(name) :] if entry.startswith(name) else entry
                try:
                    yield from _carry(source, entry, target, wanted, file.token)
                except FileExistsError:
                    if entry == name:
                        raise
                    yield from _carry(source, entry, target, f"{file.task}.{entry}", file.token)
            fs.rmdir(file.token, dir_fd=folder)

    def _return(self, file: DataFile, place: str) -> Move:
        """Move a file and its marker back to where its handler expects them."""
        parent, old_name = os.path.split(place)
        name, way = os.path.basename(file.name), list[os.stat_result]()
        with ExitStack() as stack:
            source = stack.enter_context(self._opened(parent, make=False, way=way))
            status = fs.lstat(old_name, dir_fd=source)
            is_same = str(status.st_ino) == file.inode and stat.S_ISREG(status.st_mode)
            if not is_same and vetting.objection(self._spool.queue, way, status):
                return
            folder = stack.enter_context(claim_folder.opened(claim_folder.of(file), create=True))
            claim_folder.make_room(folder, file.token, self._spool.queue.uid)
            target = stack.enter_context(walking.opened(folder, file.token))
            for suffix in dict.fromkeys(["", self.config.marker]):
                yield from _carry(source, old_name + suffix, target, name + suffix, file.token)

    def _bring_back(self, file: DataFile) -> Steps[DataFile]:
        if file.place and not fs.lexists(file.path):  # its claim folder may be another by now
            name = os.path.basename(file.path)
            file = file._replace(path=f"{claim_folder.choose(self._spool)}/{file.token}/{name}")
            with self._db.transaction():
                data_files.relocate(self._db, file)
        if file.place:
            with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                yield from self._patiently(self._return(file, file.place))
        with suppress(OSError):
            if stat.S_ISREG(fs.lstat(file.path).st_mode):
                return file._replace(stage="claimed", place=None)
        return file._replace(stage="missing")

    @contextmanager
    def _opened(
        self, path: str, *, make: bool, way: list[os.stat_result] | None = None
    ) -> Iterator[int]:
        """Open a directory in `done` or `failed`, following no link that an uploader may make."""
        spool = self._spool.queue.spool
        tops = [self.top(succeeded=True), self.top(succeeded=False)]
        top = next((each for each in tops if f"{path}/".startswith(f"{each}/")), path)
        with ExitStack() as stack:
            if top.startswith(f"{spool}/"):
                anchor, fd = spool, self._spool.fd
            else:
                anchor = blocking(trust.nearest_existing)(top)
                fd = blocking(trust.open_directory)(anchor)
                stack.callback(fs.close, fd)
            maker = self._make_top if make else None
            fd = stack.enter_context(walking.opened(fd, top.removeprefix(anchor), make=maker))
            if way is not None:
                way.append(fs.fstat(fd))
            maker = _make_like_parent if make else None
            yield stack.enter_context(
                walking.opened(fd, path.removeprefix(top), way=way, make=maker)
            )

    def _make_top(self, parent: int, name: str) -> None:
        account = accounts.account(self._spool.queue.uid)
        _make(parent, name, self._spool.queue.uid, account.identity.gid if account else -1, 0o750)

    def _patiently(self, steps: Move) -> Coroutine:
        """Do the slow steps in a thread, and let the code that asked for each see its error."""
        with closing(steps), suppress(StopIteration):
            work, fds = next(steps)
            while True:
                try:
                    yield from transfer.in_thread(self._loop, work, *fds)
                except OSError as error:
                    work, fds = steps.throw(error)
                else:
                    work, fds = next(steps)

    def _is_deleted(self, task: Task | None) -> bool:
        return self.config.done == DELETE and _has_succeeded(task)

    def _commit(self, file: DataFile) -> DataFile:
        with self._db.transaction():
            data_files.save(self._db, file)
        return file

    def _report(self, error: Exception) -> None:
        self._spool.report(error, "moving files on from")
        if not self._is_retrying:
            self._is_retrying = True
            self._loop.call_later(_AFTER_TROUBLE, self._retry)

    def _retry(self) -> None:
        self._is_retrying = False
        self.wake()


def _has_succeeded(task: Task | None) -> bool:
    return bool(task and task.state == State.SUCCEEDED)


def _is_free(path: str) -> bool:
    try:
        fs.lstat(path)
    except OSError as error:
        return error.errno == errno.ENOENT
    return False


def _carry(source: int, name: str, target: int, new_name: str, token: str) -> Move:
    try:
        transfer.rename_new(source, name, target, new_name)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        yield partial(transfer.copy_over, name, new_name, copies.PREFIX + token), (source, target)


def _delete(directory: int, name: str) -> Move:
    status = fs.lstat(name, dir_fd=directory)
    if status.st_size > _SLOW_TO_DELETE:
        yield lambda fd: fs.unlink(name, dir_fd=fd), (directory,)
    elif not stat.S_ISDIR(status.st_mode):
        fs.unlink(name, dir_fd=directory)


def _make_like_parent(parent: int, name: str) -> None:
    status = os.fstat(parent)
    _make(parent, name, status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode))


def _make(parent: int, name: str, uid: int, gid: int, mode: int) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
        with walking.opened(parent, name) as fd, suppress(PermissionError):
            if os.fstat(fd).st_uid == os.geteuid() and not os.listdir(fd):  # not swapped meanwhile
                os.fchmod(fd, mode)
                os.fchown(fd, uid, gid)
