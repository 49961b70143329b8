"""Linux's inotify, where watchdog will not do: in the guard, and for watches that fire once."""

import io
import mmap
import os
import struct
from collections.abc import Iterator

from spoold.system.kernel import checked, libc

MODIFY, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x8, 0x40, 0x80, 0x100, 0x200
Q_OVERFLOW, EXCL_UNLINK, ISDIR, ONESHOT = 0x4000, 0x4000000, 0x40000000, 0x80000000

_EVENT = struct.Struct("iIII")


class Inotify:
    """Reports, in order, what has happened to some files and directories."""

    def __init__(self) -> None:
        self.fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._file = io.FileIO(self.fd)
        self._buffer = mmap.mmap(-1, 16 << 20)  # room for any queue; what is not used costs nothing

    def add(self, path: str, mask: int) -> int:
        """Watch for these events, and return the number that they will carry."""
        return checked(libc.inotify_add_watch(self.fd, os.fsencode(path), mask))

    def remove(self, watch: int) -> None:
        libc.inotify_rm_watch(self.fd, watch)

    def read(self) -> Iterator[tuple[int, int, int, str]]:
        """Yield the watch, mask, cookie and name of every event so far."""
        size, data, position = self._file.readinto(self._buffer) or 0, self._buffer, 0
        while position < size:
            watch, mask, cookie, length = _EVENT.unpack_from(data, position)
            position += _EVENT.size + length
            name = data[position - length : position].rstrip(b"\0")
            yield watch, mask, cookie, name.decode(errors="surrogateescape")
