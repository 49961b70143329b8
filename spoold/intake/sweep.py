"""Accounting for every claimed file, whatever has become of the config, the spool or the state.

The rule is that a claimed file belongs to an unfinished task. The sweep goes by what lies on disk.
It follows such a file if it has been moved, and puts any other in `failed` or `.rejected/`.
"""

import os
import re
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from spoold.config.file import DEFAULT_QUEUE, Queue
from spoold.intake import fs
from spoold.intake.context import IntakeContext
from spoold.intake.hot_folder import claim_folder
from spoold.intake.script_folder import ScriptFolder
from spoold.intake.spool import Spool
from spoold.model.names import is_deleted
from spoold.model.task import Kind, Proposal, Spec, State, Task
from spoold.reporting import text
from spoold.store import claims, data_files, tasks
from spoold.store.data_files import DataFile
from spoold.store.database import Unavailable
from spoold.system import io_thread, mounts
from spoold.system.io_thread import STALLED, IoThread, blocking
from spoold.system.loop import Coroutine, Flag, Steps

# The groups: the whole name, the state's id, the daemon's id (0.2.0 had none), and what it holds.
_CLAIM_FOLDER = re.compile(r"(\.spoold-([0-9a-f]{12})-(?:([0-9a-f]{8})-)?(files|[0-9a-f]{12}))")
_STRAY = (
    "it was found in a claim folder with no task, as after the state is removed or restored. "
    "It may have run already, so it is not run again. It is kept"
)
_AFTER_TROUBLE, _TROUBLE_LASTS = 10.0, 30.0
_PIECE = 200
_LONGEST_CLAIM = 60.0  # of scripts, by a daemon that is alive


class _Stray(NamedTuple):
    """A claimed data file that is not where an unfinished task expects it."""

    token: str
    path: str  # where it was found
    row: DataFile | None
    spool: Spool | None  # that it came from


class Sweep:
    """Looks in each place where a claim folder may lie: in and above spools, and where rows point.

    `Spools` asks for a sweep when it opens or closes a spool, after a reload, and when a task ends
    whose file no hot folder will move. A sweep that fails is made again. It leaves to each open
    spool the claims that a crash cut short there, and checks each row again before it changes it.
    """

    def __init__(
        self, context: IntakeContext, spools: dict[str, Spool], closed: Callable[[], list[Queue]]
    ) -> None:
        """`spools` are the open ones. `closed` returns the queues whose spools are not."""
        self._context, self._db = context, context.acceptor.db
        self._spools, self._closed = spools, closed
        self._state_id = claims.state_id(self._db)
        self._is_due = Flag()
        self._former: set[str] = set()  # where spools were when they were closed
        # The places that hold a file whose row points to a mount that may hang, with that mount.
        self._leads_to: dict[str, set[int]] = {}
        self._threads: dict[frozenset[int], IoThread] = {}  # by the mounts that may stall each
        self._backlog: list[tuple[str, list[str]]] = []  # a claim folder, and a piece of its tokens
        context.loop.begin(self._keep_sweeping())

    def request(self, *former_spools: str) -> None:
        self._former.update(former_spools)
        self._is_due.set()

    def _keep_sweeping(self) -> Coroutine:
        while True:
            yield self._is_due
            self._is_due.clear()
            self._backlog.clear()  # this sweep finds it again
            try:
                yield from self._sweep()
            except Unavailable:  # the dispatcher reports the state's troubles
                self._context.loop.call_later(_AFTER_TROUBLE, self.request)

    def _sweep(self) -> Coroutine:
        unseen = {file.token: file for file in data_files.not_left(self._db)}
        places = {os.path.dirname(claim_folder.of(file)) for file in unseen.values()} | self._former
        for spool in self._spools.values():
            places.update([spool.path, *map(str, PurePath(spool.path).parents)])
        is_complete = not any(queue.hot_folder for queue in self._closed())
        served = mounts.served()
        needs = {place: self._mounts_of(place, served) for place in places}
        for place in sorted(places, key=lambda place: (len(needs[place]), place)):
            work = partial(self._sweep_place, place, unseen)
            if (yield from self._attempt(work, place, needs[place])):
                self._former.discard(place)
            else:
                is_complete = False
        # A spool that has just been moved is swept at its new place once it is closed.
        has_moved = any(each.locate() != each.path for each in self._spools.values() if each.mover)
        if is_complete and not has_moved and not self._former:
            with self._db.transaction():
                for file in unseen.values():
                    if file.stage == "claimed":
                        self._note_missing(file)
        yield from self._sweep_backlog()

    def _sweep_backlog(self) -> Coroutine:
        """Do a piece a turn, but give way to a new sweep, which may have to follow a moved file."""
        while self._backlog and not self._is_due():
            folder, tokens = self._backlog.pop()
            yield None
            place, work = os.path.dirname(folder), partial(self._sweep_tokens, folder, tokens)
            yield from self._attempt(work, place, self._mounts_of(place, mounts.served()))

    def _mounts_of(self, place: str, served: dict[str, int]) -> frozenset[int]:
        """Return the mounts that may stall the sweep of a place."""
        return frozenset(mounts.entered([place], served) | self._leads_to.get(place, set()))

    def _attempt(self, work: Callable[[], None], place: str, needs: frozenset[int]) -> Steps[bool]:
        """Do the work, on a thread if it needs these mounts. If it fails, ask for a new sweep."""
        try:
            if needs:
                thread = self._threads.setdefault(needs, IoThread(self._context.loop))
                yield from thread.call(work, patience=STALLED)
            else:
                work()
        except OSError as error:
            # If a queue's mount does not answer, that queue's own trouble says so.
            watched = mounts.entered([queue.spool for queue in self._queues()], mounts.served())
            if not (isinstance(error, TimeoutError) and needs & watched):
                self._alert(f"sweeping {place}", f"{text.os_error(error)}. It is tried again.")
            self._context.loop.call_later(_AFTER_TROUBLE, self.request)
            return False
        return True

    def _queues(self) -> list[Queue]:
        return [*self._closed(), *(spool.queue for spool in self._spools.values())]

    def _sweep_place(self, place: str, unseen: dict[str, DataFile]) -> None:
        for name, state_id, daemon_id, content in _claim_folders(place):
            spool = next((each for each in self._spools.values() if each.path == place), None)
            is_own = state_id == self._state_id
            if not is_own and spool and spool.is_served_by(state_id):
                continue
            if not is_own and daemon_id not in (None, self._context.daemon_id):
                if spool and not spool.is_shared:  # where the daemons of other hosts cannot be seen
                    self._mention_foreign(spool, f"{place}/{name}")
            elif content == "files":
                self._sweep_uploads(os.path.join(place, name), unseen)
            elif not (is_own and self._takes_scripts(place, spool)):  # which finishes the claim
                self._reject_scripts(place, name, spool)

    def _takes_scripts(self, place: str, spool: Spool | None) -> bool:
        if spool:
            return not spool.mover
        return any(queue.spool == place and not queue.hot_folder for queue in self._closed())

    def _mention_foreign(self, spool: Spool, folder: str) -> None:
        """Report the folder of another daemon that is down. It may be back, so nothing is moved."""
        with suppress(FileNotFoundError):
            if spool.mover or time.time() - fs.lstat(folder).st_mtime > _LONGEST_CLAIM:
                advice = "Start that daemon, or move the files out."
                self._alert(
                    folder, f"another daemon has claimed files, and is down. {advice}", spool
                )

    def _reject_scripts(self, place: str, name: str, spool: Spool | None) -> None:
        with fs.open_path(place) as fd, closing(ScriptFolder(fd, name)) as folder:
            accepted = claims.of(self._db, name)
            files = [each for each in fs.listdir(folder.fd) if not is_deleted(each)]
            with self._db.transaction():
                for file in sorted(set(files) - accepted.keys()):
                    self._reject("script", file, spool, f"at {place}/{folder.aside(file)}")
                    claims.add(self._db, name, file, None)
            for file in files:
                folder.move_aside(file)
            folder.remove()
        with self._db.transaction():
            claims.forget(self._db, name)

    def _sweep_uploads(self, folder: str, unseen: dict[str, DataFile]) -> None:
        """Follow at once each file whose task may start. Of the others, do one piece a turn."""
        moved, queueless, others = [], [], []
        for token in claim_folder.listing(folder):
            file = unseen.pop(token, None)
            if not file or file.stage != "claimed":
                others.append(token)
            elif claim_folder.of(file) != folder:
                moved.append(token)
            elif file.queue not in self._spools:
                queueless.append(file)
        with self._db.transaction():
            for file in queueless:
                self._cancel_if_renamed(file)
        self._sweep_tokens(folder, moved + others[:_PIECE])
        for start in range(_PIECE, len(others), _PIECE):
            self._backlog.append((folder, others[start : start + _PIECE]))

    def _sweep_tokens(self, folder: str, tokens: list[str]) -> None:
        strays = [stray for token in tokens if (stray := self._as_stray(folder, token))]
        with self._db.transaction():
            unattended = [file for stray in strays if (file := self._account_for(stray))]
        for file in unattended:
            claim_folder.move_whole(file)
        with self._db.transaction():
            for file in unattended:
                if file == data_files.get(self._db, file.token):
                    data_files.save(self._db, file._replace(stage="left"))
        fs.remove_if_empty(folder)

    def _cancel_if_renamed(self, file: DataFile) -> None:
        """Free a file whose task cannot start, since another queue has taken over its spool."""
        if any(queue.name == file.queue for queue in self._queues()):
            return
        task = tasks.get(self._db, file.task or 0)
        spool = self._spool_of(claim_folder.of(file), file.token, file)
        if task and task.state == State.QUEUED and spool and spool.mover:
            self._context.acceptor.cancel(task)
            message = (
                f'the queue "{file.queue}" has left the config, so its queued uploads are '
                f"cancelled and moved here. To have them handled, move them to {spool.path}"
            )
            self._alert(spool.mover.top(succeeded=False), message, spool)

    def _as_stray(self, folder: str, token: str) -> _Stray | None:
        """Look at one directory in a claim folder. Return None if it needs nothing just now."""
        file = data_files.get(self._db, token)
        if file and not io_thread.is_current() and mounts.may_hang(file.path):
            self._leads_to[os.path.dirname(folder)] = mounts.entered([file.path], mounts.served())
            self.request()  # the next sweep comes here on a thread
            return None
        is_done_with = not file or file.stage in ("taking", "leaving", "left")
        if file and file.stage != "left" and fs.lexists(os.path.dirname(file.path)):
            # Open or not: a hot folder that opens while we look takes up its own claims.
            is_served = any(q.name == file.queue and q.hot_folder for q in self._queues())
            if is_served or not is_done_with:
                return None  # it is in good hands, or this is only a copy of it
        entries = claim_folder.listing(folder, token)
        if not entries and (is_done_with or not fs.lexists(f"{folder}/{token}")):
            fs.remove_if_empty(f"{folder}/{token}")
            return None
        spool = self._spool_of(folder, token, file)
        closed = {queue.name for queue in self._closed() if queue.hot_folder}
        may_be_theirs = file.queue in closed if file else bool(closed) and not spool
        if may_be_theirs:
            return None  # until its hot folder is back in service
        name = os.path.basename(file.name) if file else min(entries, key=len)  # not its marker
        return _Stray(token, f"{folder}/{token}/{name}", file, spool)

    def _account_for(self, stray: _Stray) -> DataFile | None:
        """Store what is to become of a file. Return its row if no hot folder will move it."""
        token, path, file, spool = stray
        if file != data_files.get(self._db, token):
            self.request()  # it has moved on while a mount kept us waiting
            return None
        task = tasks.get(self._db, file.task or 0) if file else None
        if file and task and not task.ended_at:
            data_files.relocate(self._db, file._replace(path=path, stage="claimed", place=None))
            if task.state == State.QUEUED:
                self._context.acceptor.review(task)
                self._cancel_if_renamed(file._replace(path=path))
            return None

        name = file.name if file else os.path.basename(path)
        has_left = file is not None and file.stage == "left"
        inode = file.inode if file else None
        found = DataFile(token, _queue_name(spool), name, path, "leaving", inode=inode)
        mover = spool.mover if spool else None
        above = spool.path if spool else os.path.dirname(claim_folder.of(found))
        failed = mover.top(succeeded=False) if mover else os.path.join(above, ".failed")
        if not task or (has_left and task.state == State.SUCCEEDED):
            task = self._reject("data", name, spool, f"in {failed}")
        elif has_left or not mover:
            message = "files of ended tasks were left in a claim folder, and are moved here."
            self._alert(failed, f"{message} `spoold show` says where each is.", spool)
        place = None if mover else f"{failed}/{token}/{os.path.basename(path)}"
        found = found._replace(task=task.id, place=place)
        data_files.relocate(self._db, found)
        if mover:
            mover.wake()
        return None if mover else found

    def _spool_of(self, folder: str, token: str, file: DataFile | None) -> Spool | None:
        """Return the open spool that a claimed file came from. Several may share its folder."""
        place, inode = os.path.dirname(folder), token.partition("-")[2]
        below = [s for s in self._spools.values() if PurePath(s.path).is_relative_to(place)]
        for spool in below:
            if spool.path == place or str(spool.inode) == inode:
                return spool
        if file and file.queue in self._spools:
            return self._spools[file.queue]
        hot = [spool for spool in below if spool.mover]
        return hot[0] if len(hot) == 1 and not inode else None  # 0.2.0's tokens have no inode

    def _note_missing(self, file: DataFile) -> None:
        """Skip a queued task whose file is nowhere, lest its handler run on nothing."""
        task = tasks.get(self._db, file.task or 0)
        if task and task.state == State.QUEUED and file == data_files.get(self._db, file.token):
            data_files.save(self._db, file._replace(stage="missing", place=file.path))
            self._context.acceptor.review(task)
            message = (
                "queued files are gone from here, so their tasks are skipped. If the spool was "
                "moved, they are in a hidden folder of this name within it, and go to `failed` "
                "once the config has the new path. If the state was restored, look in `done` "
                "and `failed`. See: spoold list --state skipped"
            )
            self._alert(claim_folder.of(file), message, self._spools.get(file.queue))

    def _reject(self, kind: Kind, name: str, spool: Spool | None, kept: str) -> Task:
        uid = spool.queue.uid if spool else os.geteuid()
        task = Task(0, kind, name, _queue_name(spool), uid, uid, time.time())
        return self._context.acceptor.reject(Proposal(task, Spec({})), f"{_STRAY} {kept}")

    def _alert(self, subject: str, message: str, spool: Spool | None = None) -> None:
        self._context.health.report(subject, message, _TROUBLE_LASTS, queue=_queue_name(spool))


def _queue_name(spool: Spool | None) -> str:
    return spool.queue.name if spool else DEFAULT_QUEUE


@blocking
def _claim_folders(place: str) -> list[tuple[str, ...]]:
    """Return the parsed name of each claim folder in a directory that the daemon's user made."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for match in filter(None, map(_CLAIM_FOLDER.fullmatch, os.listdir(place))):
            with suppress(FileNotFoundError):
                status = os.lstat(os.path.join(place, match[0]))
                if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                    found.append(match.groups())
    return found
