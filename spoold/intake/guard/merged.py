"""Counting the events that inotify hides: of several equal ones in a row, it reports only one.

The older dnotify queues a signal for each event, though it names no file.
"""

import fcntl
import io
import os
import signal
import struct
from contextlib import suppress

from spoold.intake.guard import kernel

_SIGNAL_INFO = struct.Struct("20xi104x")  # of which only the descriptor matters


class MergedEvents:
    """Keeps a tally for each kind of event in each directory, by a descriptor of its own."""

    def __init__(self) -> None:
        self.unreported: dict[int, int] = {}  # the caller takes off those that inotify reports
        self._signals = io.FileIO(kernel.signal_descriptor(signal.SIGRTMIN))

    def add(self, directory: int, kind: int) -> int:
        """Count one kind of event, such as DN_CREATE, and return the key of its tally."""
        fd = os.open(".", os.O_RDONLY, dir_fd=directory)
        self.unreported[fd] = 0
        with suppress(OSError):  # without dnotify, the tally never rises
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGRTMIN)
            fcntl.fcntl(fd, fcntl.F_NOTIFY, kind | fcntl.DN_MULTISHOT)
        return fd

    def remove(self, key: int) -> None:
        os.close(key)
        self.count()  # now, since another may get the same number
        del self.unreported[key]

    def count(self) -> None:
        while data := self._signals.read(64 * _SIGNAL_INFO.size):
            for (fd,) in _SIGNAL_INFO.iter_unpack(data):
                if fd in self.unreported:
                    self.unreported[fd] += 1
