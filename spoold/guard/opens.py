"""Letting the opens of a drop go on in turn, and keeping the script that a writer overwrites.

The kernel does not say what an open is for. So the script is read before each open that may write,
and is kept if it is then truncated, or changed in any way but by appending.
"""

import math
import os
import time
from contextlib import suppress
from typing import NamedTuple

from spoold.guard import copies, kernel
from spoold.guard.files import File
from spoold.guard.kernel import Access, Fanotify
from spoold.guard.names import Names
from spoold.system import inotify

_LONGEST_WAIT = 1.4  # of an open, for a writer to close the file


class HeldOpen(NamedTuple):
    event: Access
    file: File
    is_creator: bool
    since: float


class Opens:
    """Handles fanotify's events. A drop has one writer at a time, unless that one is too slow.

    Each open is allowed at once or is in `waiting`. The server calls `admit` while any waits, so
    none does for much longer than `_LONGEST_WAIT`.
    """

    def __init__(self, fanotify: Fanotify, names: Names, most_waiting: int) -> None:
        self.waiting: list[HeldOpen] = []  # oldest first
        self.rewritten: set[File] = set()  # drops that a writer has open, and may overwrite
        self._fanotify = fanotify
        self._names = names
        self._most_waiting = most_waiting

    def handle(self, event: Access) -> None:
        if not event.mask & kernel.OPEN_PERM:
            status = os.fstat(event.fd)
            if file := self._names.by_inode.get((status.st_dev, status.st_ino)):
                self._note_close(file, event)
            os.close(event.fd)
        elif self._names.is_standing_by and kernel.came_through_bypass(event.fd):
            self._fanotify.allow(event.fd)  # the previous guard must read to finish its work
        elif file := self._names.find(event.fd):
            is_creator = self._fanotify.has_created(event.thread, file.name)
            self.waiting.append(HeldOpen(event, file, is_creator, time.monotonic()))
        else:
            self._fanotify.allow(event.fd)
        self.admit()

    def admit(self) -> None:
        """Allow each open that need not, or may not, wait any longer."""
        opens, self.waiting, now = self.waiting, [], time.monotonic()
        for held in opens:
            can_wait = now < held.since + _LONGEST_WAIT and len(self.waiting) < self._most_waiting
            if can_wait and self._should_wait(held, now):
                self.waiting.append(held)
            else:
                self._note_open(held, now)
                self._fanotify.allow(held.event.fd)

    def tidy(self) -> None:
        """Let go of files that are gone, or long open: a canary keeps others from a write lease."""
        now = time.monotonic()
        for file in list(self.rewritten):
            if not file.inode or not file.previous:
                self._end_rewrite(file)
            elif now > file.opened_at + _LONGEST_WAIT and file.canary and not file.canary.is_dead():
                file.canary = None

    def _should_wait(self, held: HeldOpen, now: float) -> bool:
        file, (_, fd, thread) = held.file, held.event
        if not file.is_drop:
            return False
        if self._names.is_standing_by:
            return kernel.may_have_writer(fd)
        is_writer_itself = thread and thread in file.writers
        return bool(file.writers) and not is_writer_itself and now < file.opened_at + _LONGEST_WAIT

    def _note_open(self, held: HeldOpen, now: float) -> None:
        file, (_, fd, thread) = held.file, held.event
        if file.began_empty is None:
            file.began_empty = not os.fstat(fd).st_size
            if file.began_empty:  # the usual case: a new file, with nothing in it to lose
                file.writers, file.opened_at = [thread], now
                if file.spool.taken.get(file.name, -math.inf) > now - copies.TAIL_WITHIN:
                    file.is_tail = kernel.seems_to_append(thread)
                return
        if not kernel.may_have_writer(fd):  # an open that waits counts as a writer if it is one
            self._end_writing(file, fd)
            file.readers.append(thread)
            return
        if not file.writers:
            file.opened_at = now
        if file.is_drop and file.is_accounted_for:  # it was replaced just as this open began
            copies.record_loss(file.spool.fd, file.name)
        elif file.is_drop and file.writers:
            file.at_overlap = file.at_overlap or copies.snapshot(fd)
        elif file.is_drop:
            self._begin_rewrite(file, fd, held.is_creator and file.began_empty)
        file.writers.append(thread)

    def _begin_rewrite(self, file: File, fd: int, is_creator: bool) -> None:
        file.previous, file.modifications = copies.snapshot(fd), 0
        if not file.previous.content:
            file.previous = None
        elif is_creator:  # another wrote first, and the kernel skips O_TRUNC for a file's creator
            file.keep_previous()
            if not _truncate(file):
                self._reject(file, copies.MIXED)
        else:
            self.rewritten.add(file)
            with suppress(OSError):
                self._fanotify.follow_closes(fd)  # the daemon may be claiming it just now
                file.canary = kernel.Canary(fd)
                # This watch's events alternate with the spool's, so inotify merges none.
                file.watch = file.watch or self._names.inotify.add(
                    kernel.path_of(fd), inotify.MODIFY
                )

    def _note_close(self, file: File, event: Access) -> None:
        if event.mask & kernel.CLOSE_NOWRITE and event.thread in file.readers:
            file.readers.remove(event.thread)
        elif event.mask & kernel.CLOSE_NOWRITE and event.thread in file.writers:
            file.writers.remove(event.thread)
        if event.mask & kernel.CLOSE_WRITE and file.writers:
            # A child may close what its parent opened.
            opener = event.thread if event.thread in file.writers else file.writers[0]
            file.writers.remove(opener)
            file.closes += 1
        # The kernel is asked too, since an open that failed has no close.
        if not file.writers or not kernel.may_have_writer(event.fd):
            self._end_writing(file, event.fd)

    def _end_writing(self, file: File, fd: int) -> None:
        if file.previous or file.at_overlap:
            now = copies.snapshot(fd)
            if file.is_overwritten(now):
                file.keep_previous()
            if file.at_overlap and file.closes > 1 and not _were_appends(file.at_overlap, now):
                self._reject(file, copies.MIXED)
            self._end_rewrite(file)
        if file.is_tail and os.pread(fd, 2, 0) not in (b"", b"#!"):
            self._reject(file, copies.TAIL)
        file.writers, file.closes, file.at_overlap, file.is_tail = [], 0, None, False

    def _end_rewrite(self, file: File) -> None:
        self.rewritten.discard(file)
        if file.watch:
            self._names.inotify.remove(file.watch)
        file.previous, file.canary, file.watch = None, None, 0

    def _reject(self, file: File, kind: str) -> None:
        file.is_accounted_for = True
        if file.has_name:
            copies.set_aside(file.spool.fd, kind, file.name)
        else:
            copies.record_loss(file.spool.fd, file.name)


def _truncate(file: File) -> bool:
    if file.fd is not None and not file.is_orphan:
        with suppress(OSError):
            os.close(os.open(kernel.path_of(file.fd), os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK))
            return True
    return False


def _were_appends(before: copies.Snapshot, now: copies.Snapshot) -> bool:
    return bool(before.content) and now.content.startswith(before.content)
