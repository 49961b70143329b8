"""The kernel's services that the guard is built on, and that Python lacks."""

import ctypes
import fcntl
import io
import mmap
import os
import re
import signal
import struct
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from spoold.system.kernel import checked, memfd_create, signalfd

CLOSE_WRITE, CLOSE_NOWRITE, OPEN_PERM = 0x8, 0x10, 0x10000
_CLOSES, _CREATE, _ON_CHILD = CLOSE_WRITE | CLOSE_NOWRITE, 0x100, 0x8000000
_GROUP = 0x1 | 0x2 | 0x10 | 0x20 | 0x100  # CLOEXEC, NONBLOCK, both UNLIMITED, and REPORT_TID
_CLASS_PRE_CONTENT, _REPORT_DFID_NAME = 0x8, 0xC00
_ADD, _REMOVE, _MOUNT, _IGNORE, _ALLOW = 0x1, 0x2, 0x10, 0x20 | 0x40, 1
_AT_FDCWD, _AT_EMPTY_PATH, _SYS_OPEN_TREE, _OPEN_TREE_CLONE = -100, 0x1000, 428, 1
_OLDEST_LINUX = [5, 10]  # an older one would have the guard wait for its own opens

_EVENT = struct.Struct("8xQii")
_CREATION = struct.Struct("I16xi12xI4x")  # its length, its thread, and the length of a handle
_SIGNAL_INFO = struct.Struct("20xi104x")  # of which only the descriptor matters
_FLOCK = struct.Struct("hhqqi4x")
# Flags that do not change what an open is for. The numbers are O_LARGEFILE on ARM and elsewhere.
_IDLE_FLAGS = os.O_CLOEXEC | os.O_NOCTTY | os.O_NONBLOCK | 0o400000 | 0o100000
_MOST_CREATORS = 10_000  # a thread that makes a link never opens it, so its entry would stay

_libc = ctypes.CDLL("librt.so.1", use_errno=True)  # it brings the rest of the C library with it


class Access(NamedTuple):
    """An open that waits to be allowed, or a close."""

    mask: int
    fd: int
    thread: int  # 0 if it is in another pid namespace


class Fanotify:
    """Makes each open of a file in some directories wait until it is allowed, or we have ended.

    It holds two groups: one for opens and closes, and one that says which thread made which file.
    Each open that `read` returns must be passed to `allow`, or its thread waits on.
    """

    def __init__(self) -> None:
        version = [int(number) for number in re.findall(r"\d+", os.uname().release)]
        if version < _OLDEST_LINUX:
            raise OSError("this kernel is too old")
        # PRE_CONTENT is asked before the class of 0.2.0's guard, so we can take over from that.
        # With O_NONBLOCK, the kernel would refuse every open of a file that has a write lease.
        flags = os.O_RDONLY | os.O_LARGEFILE | os.O_CLOEXEC
        self.fd = checked(_libc.fanotify_init(_GROUP | _CLASS_PRE_CONTENT, flags))
        self._creations = io.FileIO(checked(_libc.fanotify_init(_GROUP | _REPORT_DFID_NAME, 0)))
        self._created: dict[int, bytes] = {}  # the last name that each thread has made

    def add(self, directory: int) -> int:
        """Hold the opens in a directory. Return a bypass: a descriptor of it for opens that go on.

        The bypass belongs to a mount of its own, which is attached nowhere.
        """
        flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | os.O_CLOEXEC
        mount = checked(_libc.syscall(_SYS_OPEN_TREE, directory, b"", flags))
        try:
            _mark(self.fd, _ADD | _MOUNT | _IGNORE, OPEN_PERM | _CLOSES, mount)
            bypass = os.open(".", os.O_RDONLY, dir_fd=mount)
            _mark(self.fd, _ADD, OPEN_PERM | _CLOSES | _ON_CHILD, directory)
            return bypass
        finally:
            os.close(mount)

    def follow_creators(self, directory: int) -> bool:
        """Have `has_created` work for a directory, and tell whether its file system allows that."""
        with suppress(OSError):
            _mark(self._creations.fileno(), _ADD, _CREATE, directory)
            return True
        return False

    def remove(self, directory: int) -> None:
        with suppress(OSError):  # the marks went when the directory was deleted
            _mark(self.fd, _REMOVE, OPEN_PERM | _CLOSES | _ON_CHILD, directory)
            _mark(self._creations.fileno(), _REMOVE, _CREATE, directory)

    def follow_closes(self, fd: int) -> None:
        """Report the closes of a file even after it has left its directory."""
        _mark(self.fd, _ADD, _CLOSES, fd)

    def ignore(self, fd: int) -> None:
        _mark(self.fd, _ADD | _IGNORE, OPEN_PERM | _CLOSES, fd)

    def read(self) -> Access | None:
        """Return the next event. The kernel opens its file for us, and so waits out any lease."""
        try:
            return Access(*_EVENT.unpack(os.read(self.fd, _EVENT.size)))
        except OSError:
            return None

    def allow(self, fd: int) -> None:
        os.close(fd)  # first, or the opener could not take a write lease
        with suppress(FileNotFoundError):  # the opener was killed
            os.write(self.fd, struct.pack("iI", fd, _ALLOW))

    def has_created(self, thread: int, name: str) -> bool:
        """Tell whether the open that a thread waits in has made the file of this name."""
        if len(self._created) > _MOST_CREATORS:
            self._created.clear()
        while data := self._creations.read(4096):
            while data:
                length, creator, handle = _CREATION.unpack_from(data)
                self._created[creator] = data[_CREATION.size + handle : length].partition(b"\0")[0]
                data = data[length:]
        return self._created.pop(thread, None) == os.fsencode(name)


class Canary:
    """Tells whether a file has been truncated, even if it was then filled with the same bytes.

    It is a private, marked copy of the file's first page, which the kernel drops at a truncation.
    """

    _scratch = memfd_create("canary")

    def __init__(self, fd: int) -> None:
        self._page = mmap.mmap(fd, 1, access=mmap.ACCESS_COPY)
        self._page[0] ^= 0xFF
        self._marked = self._page[:]

    def is_dead(self) -> bool:
        try:
            os.pwrite(self._scratch, self._page, 0)  # to read it ourselves might raise SIGBUS
        except OSError:
            return True
        return os.pread(self._scratch, 1, 0) != self._marked


class MergeCounts:
    """Counts the events that inotify has merged, since it reports equal ones in a row as one.

    dnotify sends a signal for every event. `update` adds one for each signal, and the owner takes
    one off for each event that it reads. Once both are up to date, the rest were merged.
    """

    def __init__(self, signal_number: int = signal.SIGRTMIN) -> None:
        self._signal = signal_number
        self.counts = Counter[int]()  # by the descriptor that `add` returned
        self.before: dict[int, int] = {}  # the counts that the last `update` changed, as they were
        self._signals = io.FileIO(signalfd(signal_number))

    def add(self, directory: int, kind: int) -> int:
        fd = os.open(".", os.O_RDONLY, dir_fd=directory)
        self.update()
        self.counts[fd] = 0
        with suppress(OSError):  # without dnotify, the count never rises
            fcntl.fcntl(fd, fcntl.F_SETSIG, self._signal)
            fcntl.fcntl(fd, fcntl.F_NOTIFY, kind | fcntl.DN_MULTISHOT)
        return fd

    def update(self) -> None:
        self.before = {}
        while data := self._signals.read(64 * _SIGNAL_INFO.size):
            for (fd,) in _SIGNAL_INFO.iter_unpack(data):
                self.before.setdefault(fd, self.counts[fd])
                self.counts[fd] += 1


class DeadMansSwitch:
    """A timer in the kernel that kills this process, even if it is stopped or frozen."""

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        event = struct.pack("Pii", 0, signal.SIGKILL, 0).ljust(64, b"\0")
        checked(_libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)))

    def set(self, seconds: float) -> None:
        setting = struct.pack("4l", 0, 0, *divmod(int(seconds * 1e9), 10**9))
        checked(_libc.timer_settime(self._timer, 0, setting, None))


def may_have_writer(fd: int) -> bool:
    """Tell whether anyone has a file open for writing or is opening it so, or we cannot know."""
    with suppress(OSError):
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return False
    return True


def came_through_bypass(fd: int) -> bool:
    """Tell whether a file was opened through a mount that is attached nowhere, as guards do."""
    return os.path.dirname(os.readlink(path_of(fd))) == "/"


def seems_to_append(thread: int) -> bool:
    """Tell whether an argument of the call that a thread waits in has the flags of `>>`.

    This is a guess, so it may only serve to reject a file. No event has an open's flags, and
    fdinfo has them only after the open, by when `echo` has usually closed the file again.
    """
    deadline, flags = time.monotonic() + 0.1, os.O_WRONLY | os.O_CREAT | os.O_APPEND
    with suppress(OSError), open(f"/proc/{thread}/syscall", "rb", buffering=0) as file:
        while (call := os.pread(file.fileno(), 256, 0).split()) == [b"running"]:
            if time.monotonic() > deadline:
                return False
            time.sleep(1e-5)  # it is about to sleep
        return any(int(word, 16) & ~_IDLE_FLAGS == flags for word in call[2:4])
    return False


def await_events(directory: int) -> None:
    """Wait until each change of a name that can already be seen has raised its event.

    The kernel does both under the directory's lock. This rmdir waits for that lock, and then fails.
    """
    with suppress(OSError):
        os.rmdir(".spoold-", dir_fd=directory)


def lock_byte(directory: int, offset: int, kind: int = fcntl.F_RDLCK) -> None:
    fcntl.fcntl(directory, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0))


def is_locked_by_another(fd: int, offset: int) -> bool:
    request = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, 1, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, request))[0] != fcntl.F_UNLCK)


def lock_alone(directory: int) -> bool:
    """Become a directory's only guard by locking its first byte, unless another has done so."""
    lock_byte(directory, 0)
    if is_taken := is_locked_by_another(directory, 0):
        lock_byte(directory, 0, fcntl.F_UNLCK)
    return not is_taken


def path_of(fd: int) -> str:
    """Return a path that leads to what is open under this descriptor, wherever that now is."""
    return f"/proc/self/fd/{fd}"


def _mark(group: int, flags: int, mask: int, fd: int) -> None:
    path = path_of(fd).encode()
    checked(_libc.fanotify_mark(group, flags, ctypes.c_uint64(mask), _AT_FDCWD, path))
