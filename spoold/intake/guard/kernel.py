"""The kernel's services that the guard is built on, and that Python lacks."""

import ctypes
import fcntl
import os
import re
import signal
import struct
import time
from contextlib import suppress

from spoold.process.kernel import checked

_FAN_CLOEXEC, _FAN_NONBLOCK, _FAN_CLASS_CONTENT, _FAN_REPORT_TID = 0x1, 0x2, 0x4, 0x100
_FAN_UNLIMITED_QUEUE, _FAN_UNLIMITED_MARKS = 0x10, 0x20
_FAN_MARK_ADD, _FAN_MARK_REMOVE, _FAN_MARK_MOUNT = 0x1, 0x2, 0x10
_IGNORE = 0x20 | 0x40  # FAN_MARK_IGNORED_MASK, and also after a write
_FAN_OPEN_PERM, _FAN_EVENT_ON_CHILD, _FAN_ALLOW = 0x10000, 0x8000000, 1
_AT_FDCWD, _AT_EMPTY_PATH, _SYS_OPEN_TREE, _OPEN_TREE_CLONE = -100, 0x1000, 428, 1
_OLDEST_LINUX = [5, 10]  # an older one would have the guard wait for its own opens

_FANOTIFY_EVENT = struct.Struct("16xii")
_FLOCK = struct.Struct("hhqqi4x")

# The numbers of the calls that open a file, each with the position of its flags.
_OPENS = {
    "x86_64": {b"2": 2, b"257": 3},
    "aarch64": {b"56": 3},
    "riscv64": {b"56": 3},
    "armv7l": {b"5": 2, b"322": 3},
    "i686": {b"5": 2, b"295": 3},
    "ppc64le": {b"5": 2, b"286": 3},
    "s390x": {b"5": 2, b"288": 3},
}.get(os.uname().machine, {})

_libc = ctypes.CDLL("librt.so.1", use_errno=True)  # it brings the rest of the C library with it


class Fanotify:
    """Makes each open of a file in some directories wait until it is allowed, or we have ended."""

    def __init__(self) -> None:
        if [*map(int, re.findall(r"\d+", os.uname().release)[:2])] < _OLDEST_LINUX:
            raise OSError("this kernel is too old")
        flags = _FAN_CLOEXEC | _FAN_NONBLOCK | _FAN_CLASS_CONTENT | _FAN_REPORT_TID
        flags |= _FAN_UNLIMITED_QUEUE | _FAN_UNLIMITED_MARKS
        self.fd = checked(_libc.fanotify_init(flags, os.O_RDONLY | os.O_NONBLOCK | os.O_LARGEFILE))

    def add(self, directory: int) -> int:
        """Hold the opens in a directory. Return a bypass: a descriptor of it for opens that go on.

        The bypass belongs to a mount of its own, which is attached nowhere.
        """
        flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | os.O_CLOEXEC
        mount = checked(_libc.syscall(_SYS_OPEN_TREE, directory, b"", flags))
        try:
            self._mark(_FAN_MARK_ADD | _FAN_MARK_MOUNT | _IGNORE, _FAN_OPEN_PERM, mount)
            self._mark(_FAN_MARK_ADD, _FAN_OPEN_PERM | _FAN_EVENT_ON_CHILD, directory)
            return os.open(".", os.O_RDONLY, dir_fd=mount)
        finally:
            os.close(mount)

    def remove(self, directory: int) -> None:
        with suppress(OSError):  # the mark went when the directory was deleted
            self._mark(_FAN_MARK_REMOVE, _FAN_OPEN_PERM | _FAN_EVENT_ON_CHILD, directory)

    def read(self, most: int) -> list[tuple[int, int]]:
        """Return the opens that have begun to wait: a descriptor of the file, and the thread."""
        try:
            return [*_FANOTIFY_EVENT.iter_unpack(os.read(self.fd, most * _FANOTIFY_EVENT.size))]
        except OSError:
            return []

    def allow(self, fd: int) -> None:
        with suppress(FileNotFoundError):  # the opener was killed
            os.write(self.fd, struct.pack("iI", fd, _FAN_ALLOW))
        os.close(fd)

    def _mark(self, flags: int, mask: int, fd: int) -> None:
        checked(
            _libc.fanotify_mark(
                self.fd, flags, ctypes.c_uint64(mask), _AT_FDCWD, path_of(fd).encode()
            )
        )


class DeadMansSwitch:
    """A timer in the kernel that kills this process, even if it is stopped or frozen."""

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        event = struct.pack("Pii", 0, signal.SIGKILL, 0).ljust(64, b"\0")
        checked(_libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)))

    def set(self, seconds: float) -> None:
        setting = struct.pack("4l", 0, 0, *divmod(int(seconds * 1e9), 10**9))
        checked(_libc.timer_settime(self._timer, 0, setting, None))


def reopen(fd: int, flags: int) -> int:
    """Open the file behind a descriptor again, though it may have no name any more."""
    return os.open(path_of(fd), flags | os.O_NONBLOCK)


def flags_of_open(thread: int) -> int | None:
    """Return the flags of the open that a thread waits in, if /proc shows them."""
    with suppress(OSError, IndexError):
        fd = os.open(f"/proc/{thread}/syscall", os.O_RDONLY)
        try:
            deadline = time.monotonic() + 0.1
            while (call := os.pread(fd, 256, 0).split())[0] == b"running":  # about to sleep
                if time.monotonic() > deadline:
                    return None
                time.sleep(1e-5)
        finally:
            os.close(fd)
        if call[0] in _OPENS:
            return int(call[_OPENS[call[0]]], 16)
    return None


def is_alive(thread: int) -> bool:
    """Tell whether a thread exists. One in another pid namespace shows as 0, and counts."""
    return not thread or os.path.exists(f"/proc/{thread}")


def lock_alone(directory: int) -> bool:
    """Take a lock on a directory, unless another has it. It is not the flock that claims use."""
    fcntl.fcntl(directory, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
    other = fcntl.fcntl(directory, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    if not (alone := bool(_FLOCK.unpack(other)[0] == fcntl.F_UNLCK)):
        fcntl.fcntl(directory, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, 0, 0, 0, 0))
    return alone


def path_of(fd: int) -> str:
    """Return a path that leads to what is open under this descriptor, wherever that now is."""
    return f"/proc/self/fd/{fd}"
