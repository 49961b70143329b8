"""Deciding on each open that fanotify holds: what must be saved first, and whether it must wait."""

import os
import time
from contextlib import suppress

from spoold.intake import leases
from spoold.intake.guard import copies, keeper, kernel
from spoold.intake.guard.tracked import Tracked
from spoold.intake.guard.tracker import Tracker
from spoold.model.names import why_left_alone
from spoold.process import procfs

# What is appended to a name this soon after it was taken is a tail; so is what the same session
# appends within a day.
TAIL_WITHIN, _TAIL_OF_SESSION_WITHIN = 60.0, 86400.0

# These never make a file by appending, and what they read of an old file is no edit of it.
_COPIERS = ("cp", "install", "mv", "tar", "rsync", "rclone")
_MOST_READERS = 16


class Opens:
    """Tells readers, appenders and overwriters apart, by the flags of their opens."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._awaited: set[Tracked] = set()  # by an open that waits for another writer
        self._last_program = -1, False  # a thread, and whether it is one of the copiers

    def catch_up(self) -> bool:
        """Have the tracker catch up, and forget the writers that had ended before it did.

        Such a writer's open has failed, which raises no event.
        """
        ended = {each for f in self._awaited for each in f.writers if not kernel.is_alive(each)}
        had_events = self._tracker.catch_up()
        while self._awaited:
            file = self._awaited.pop()
            file.writers = tuple(each for each in file.writers if each not in ended)
        return had_events

    def set_tails_aside(self) -> None:
        """Rename each tail of a script, now that a daemon is about to take files."""
        for file in self._tracker.tails:
            found, _ = file.read() if file.has_name else (None, False)
            if found and found.content and not found.content.startswith(b"#!"):
                file.spool.keeper.set_aside(copies.TAIL, file.name)

    def is_being_written(self, fd: int) -> bool:
        """Tell cheaply whether an open that has waited for a writer must go on waiting."""
        if (file := self._tracker.find(os.fstat(fd))) and file.writers:
            self._awaited.add(file)
        return file in self._awaited

    def prepare_for(self, fd: int, thread: int, *, can_wait: bool) -> bool:
        """Save what an open is about to overwrite. Return False if it should wait for a writer."""
        if not (file := self._tracker.find(status := os.fstat(fd))):
            return True
        is_new, file.is_unopened = file.is_unopened and not status.st_size, False
        if is_new:
            _begin_writing(file, thread)
            self._suspect_tail(file, thread)
            return True
        if (flags := kernel.flags_of_open(thread)) is None:
            flags = os.O_WRONLY if leases.has_writer(fd) else os.O_RDONLY
        if not flags & os.O_ACCMODE:
            self._note_reader(file, thread)
        elif flags & (os.O_APPEND | os.O_NOCTTY) and not flags & os.O_TRUNC:  # NOCTTY is touch
            self._tracker.watch_closes(file)
            file.writers += (thread,)
        elif why_left_alone(file.name):
            _begin_writing(file, thread)
        elif can_wait and {*file.writers} - {thread}:
            self._awaited.add(file)
            return False
        else:
            self._prepare_overwriting(file, fd, thread, flags)
        return True

    def _note_reader(self, file: Tracked, thread: int) -> None:
        if file.is_tail:  # the reader may be another daemon that shares the spool
            self.set_tails_aside()
        if thread != file.author and not self._is_copier(thread):
            file.readers = (thread, *file.readers)[:_MOST_READERS]

    def _prepare_overwriting(self, file: Tracked, fd: int, thread: int, flags: int) -> None:
        file.writers = tuple(filter(kernel.is_alive, file.writers))
        if {*file.writers} - {thread}:
            if file.has_name:
                file.spool.keeper.set_aside(copies.MIXED, file.name)
            else:
                file.spool.keeper.record_loss(file.name)
            return
        self._tracker.watch_closes(file)
        if not file.writers and thread not in file.readers:
            old = keeper.snapshot(fd)
            if flags & (os.O_TRUNC | os.O_EXCL):
                file.keep(old)
                file.is_tail, file.earlier = False, None
            else:  # what it then does will show whether it overwrites
                file.earlier, file.writes = old, 0
            if flags & os.O_CREAT and not file.earlier:
                _truncate(file)
        _begin_writing(file, thread)

    def _suspect_tail(self, file: Tracked, thread: int) -> None:
        """Note whether a new file is being appended to a name that was taken a short while ago."""
        if not (taken := self._tracker.taken.get((file.spool, file.name))):
            return
        within = _TAIL_OF_SESSION_WITHIN if taken.session == file.session else TAIL_WITHIN
        if time.monotonic() > taken.time + within or self._is_copier(thread):
            return
        if (kernel.flags_of_open(thread) or 0) & os.O_APPEND and not why_left_alone(file.name):
            file.is_tail = True
            self._tracker.tails.add(file)

    def _is_copier(self, thread: int) -> bool:
        if thread != self._last_program[0]:
            self._last_program = thread, procfs.name(thread) in _COPIERS
        return self._last_program[1]


def _begin_writing(file: Tracked, thread: int) -> None:
    file.author, file.readers = thread, ()
    file.writers = (thread, *file.writers)
    with suppress(OSError):
        file.session = os.getsid(thread)


def _truncate(file: Tracked) -> None:
    """Empty a file for a writer. The kernel does not if that writer made it, and was overtaken."""
    assert file.fd is not None
    with suppress(OSError):
        os.close(kernel.reopen(file.fd, os.O_WRONLY | os.O_TRUNC))
        file.writers += (os.getpid(),)  # until we read of this close
