"""One queue's directory, from the first sight of a file until it is a task."""

import os
from collections.abc import Callable
from dataclasses import replace

from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.guard import Protection, kernel
from spoold.guard.orders import ADD_HOT, ADD_LOCAL, ADD_REMOTE
from spoold.intake import directory, fs
from spoold.intake.context import TAKING, IntakeContext, SpoolDir
from spoold.intake.finder import Finder
from spoold.intake.hot_folder.moving import Mover
from spoold.intake.hot_folder.taking import DataTaker
from spoold.intake.scripts import ScriptTaker
from spoold.intake.survey import Survey, destinations
from spoold.intake.taking import Taker
from spoold.intake.worker import Worker
from spoold.store.database import Unavailable
from spoold.system.loop import Coroutine

_GROUP = 256
_AFTER_TROUBLE = 1.0
_PARTLY_GUARDED = (
    "it has too many directories, so an upload that another is renamed over may go unreported. "
    "Raise LimitNOFILE or fs.inotify.max_user_watches, and restart."
)


class Spool(SpoolDir):
    """A queue's open spool. It lasts as long as its path leads to the same, safe directory.

    `Spools` makes it and calls it, always through its worker. Only `survey` and `settling`, which
    touch no file, are for the loop as well.
    """

    def __init__(
        self,
        queue: Queue,
        fd: int,
        context: IntakeContext,
        worker: Worker,
        verify: Callable[[], object],
    ) -> None:
        """`verify` is called when the directory has changed. It closes or reconfigures this."""
        status = fs.fstat(fd)
        super().__init__(queue, fd, status.st_dev, context, worker)
        self._verify = verify
        self._identity = directory.identity(status)
        self.path = self.locate()  # when it was opened
        self.inode = status.st_ino
        self.mover: Mover | None = None
        if queue.hot_folder:
            self.mover = Mover(self)
            self._taker: Taker = DataTaker(self, self.mover)
            kernel.lock_byte(fd, int(self.state_id, 16))  # for other daemons' `is_served_by`
            if not self.is_shared:
                context.guard.add(fd, ADD_HOT, skipped=destinations(queue.hot_folder))
        else:
            self._taker = ScriptTaker(self)
            context.guard.add(fd, ADD_REMOTE if self.is_shared else ADD_LOCAL)
        self.finder = Finder(self, self._taker.adopt)
        self._is_taking = False
        self._was_used = False
        self._tidy()
        self._taking = self._keep_taking()
        self._coroutines = [self.finder.keep_scanning(), self._taking]
        if self.mover:
            self._coroutines.append(self.mover.keep_moving())
        for coroutine in self._coroutines:
            worker.begin(coroutine)

    def locate(self) -> str:
        """Return the real path that the directory has now, even if it has been moved."""
        return os.readlink(kernel.path_of(self.fd))

    def is_served_by(self, state_id: str) -> bool:
        """Tell whether a daemon with this state, on this kernel, has the same hot folder open."""
        return bool(self.mover) and kernel.is_locked_by_another(self.fd, int(state_id, 16))

    def is_unchanged(self) -> bool:
        """Tell whether its path leads to the directory that was opened, as that was then."""
        try:
            return directory.identity(fs.stat(self.queue.spool)) == self._identity
        except OSError:
            return False

    def reconfigure(self, queue: Queue, fd: int) -> bool:
        """Go on with a new config and a new inspection, if they leave it the same spool."""
        if not fs.sameopenfile(fd, self.fd) or _kind(self.queue) != _kind(queue):
            return False
        self._identity = directory.identity(fs.fstat(fd))
        self.queue = queue
        return True

    def survey(self) -> Survey:
        protection = None if self.mover else self.context.guard.protection(self.fd)
        return Survey(self.settling.by_name, self.finder.left_alone(), protection, self._was_used)

    def patrol(self) -> None:
        """Look for files that raise no event, and try again what has failed."""
        self.finder.patrol()
        if self.mover and self.context.guard.protection(self.fd) == Protection.LIMITS:
            self.trouble("guarding", _PARTLY_GUARDED, lasting=60)
        if self._taker.needs_tidying and not self._is_taking:
            self._taker.needs_tidying = False
            self.finder.scan_again(self.finder.top)
            self._tidy()

    def stop_taking(self) -> None:
        self.worker.abandon(self._taking)

    def close(self) -> None:
        for coroutine in self._coroutines:
            self.worker.abandon(coroutine)
        self.finder.close()
        self.settling.clear()
        if self.mover:
            self.mover.rounds.close()
        self._taker.close()
        self.context.guard.remove(self.fd)
        fs.close(self.fd)

    def _keep_taking(self) -> Coroutine:
        most = min(_GROUP, os.sysconf("SC_OPEN_MAX") // 4)  # each is held open
        has_failed = False
        while True:
            yield self.settling.has_ripe
            if not self.is_unchanged():
                self.context.loop.call_later(0, self._verify)
                yield self.context.loop.after(0.01)
            elif group := self.settling.take_ripe(most, self._taker.group_bytes):
                self._is_taking = self._was_used = True
                try:
                    yield from self._taker.take(group)
                    if has_failed and not any(file.is_pending for file in group):
                        has_failed = False
                        self.clear_trouble(TAKING)
                    yield None  # let the tasks start first
                except (OSError, Unavailable, BadConfig) as error:
                    has_failed = True
                    self.report(error)
                    self.settling.wait(group, _AFTER_TROUBLE)
                    yield self.context.loop.after(_AFTER_TROUBLE)
                self._is_taking = False
                self._tidy()

    def _tidy(self) -> None:
        try:
            self._taker.tidy()
        except (OSError, Unavailable) as error:
            self.report(error)
            self._taker.needs_tidying = True
        unwanted, self._taker.unwanted = self._taker.unwanted, []
        self.finder.notice(unwanted)


def _kind(queue: Queue) -> tuple[object, ...]:
    """Return the keys that decide what counts as a drop, and whose it is."""
    folder = queue.hot_folder
    return queue.spool, queue.uid, folder and replace(folder, handler="")
