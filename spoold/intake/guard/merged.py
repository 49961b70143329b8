"""Counting the events that inotify hides: of several equal ones in a row, it reports only one.

The older dnotify queues a signal for each event, though it names no file.
"""

import fcntl
import io
import os
import signal
import struct
from contextlib import suppress

from spoold.process import kernel

_SIGNAL_INFO = struct.Struct("20xi104x")  # of which only the descriptor matters


class MergeTally:
    """How many events of one kind, in one directory, inotify has merged into others."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.merged = 0  # each signal adds one, and the caller takes one off for each event
        self.before = 0  # what that was before the latest signals


class MergeTallies:
    """Reads dnotify's signals, and adds each to its tally."""

    def __init__(self) -> None:
        self._by_fd: dict[int, MergeTally] = {}
        self._changed: set[MergeTally] = set()
        self._signals = io.FileIO(kernel.signalfd(signal.SIGRTMIN))

    def add(self, directory: int, kind: int) -> MergeTally:
        """Begin to count one kind of event, such as DN_CREATE."""
        tally = MergeTally(os.open(".", os.O_RDONLY, dir_fd=directory))
        self._by_fd[tally.fd] = tally
        with suppress(OSError):  # without dnotify, the tally never rises
            fcntl.fcntl(tally.fd, fcntl.F_SETSIG, signal.SIGRTMIN)
            fcntl.fcntl(tally.fd, fcntl.F_NOTIFY, kind | fcntl.DN_MULTISHOT)
        return tally

    def remove(self, tally: MergeTally) -> None:
        os.close(tally.fd)
        self.count()  # now, since another may get the same number
        del self._by_fd[tally.fd]

    def count(self) -> None:
        """Count the signals so far. Their events are read afterwards, so no tally is too high."""
        while self._changed:
            tally = self._changed.pop()
            tally.before = tally.merged
        while data := self._signals.read(64 * _SIGNAL_INFO.size):
            for (fd,) in _SIGNAL_INFO.iter_unpack(data):
                if fd in self._by_fd:
                    self._by_fd[fd].merged += 1
                    self._changed.add(self._by_fd[fd])

    def reset(self) -> None:
        self.count()
        for tally in self._by_fd.values():
            tally.merged = tally.before = 0
