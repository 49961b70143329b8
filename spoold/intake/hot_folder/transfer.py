"""Moving a file without ever replacing another, and slow work that the loop must not wait for."""

import ctypes
import errno
import os
import stat
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import BinaryIO

from spoold.intake import fs
from spoold.system.io_thread import IoThread, blocking
from spoold.system.kernel import checked, libc
from spoold.system.loop import Coroutine, Loop

_RENAME_NOREPLACE = 1
_PIECE = 1 << 20

_drafts: set[str] = set()  # that threads are writing, perhaps for a spool that has been closed


def in_thread(loop: Loop, work: Callable[..., object], *fds: int) -> Coroutine:
    """Call `work` with these descriptors in a thread, and raise what it raises.

    A stop does not wait for the thread, so it gets copies of them, which it closes itself.
    """
    with ExitStack() as stack:
        copies: list[int] = []
        for fd in fds:
            copies.append(os.dup(fd))
            stack.callback(fs.close, copies[-1])
        closer = stack.pop_all()

    def run() -> None:
        with closer:
            work(*copies)

    yield from IoThread(loop).do(run)


def sync(directories: Collection[str], *fds: int) -> None:
    """Make these directories, and these open files, outlive a power cut."""
    for fd in fds:
        os.fsync(fd)
    for path in directories:
        with suppress(FileNotFoundError, NotADirectoryError), fs.open_path(path) as fd:
            os.fsync(fd)


def sync_file_system(fd: int) -> None:
    checked(libc.syncfs(fd))


@blocking
def rename_new(source: int, name: str, target: int, new_name: str) -> None:
    """Rename a file from one directory into another, or raise FileExistsError."""
    old, new = os.fsencode(name), os.fsencode(new_name)
    if not libc.renameat2(source, old, target, new, _RENAME_NOREPLACE):
        return
    if (error := ctypes.get_errno()) != errno.EINVAL:
        raise OSError(error, os.strerror(error), new_name)
    # NFS does not know the flag. The kernel has already seen that the name is free.
    os.rename(old, new, src_dir_fd=source, dst_dir_fd=target)


def copy_over(name: str, new_name: str, draft: str, source: int, target: int) -> None:
    """Move a regular file to another file system. After a crash, the same call finishes the move.

    The copy has the name `draft` until it is whole and synced, and only then does the original go.
    """
    if draft in _drafts:
        raise OSError(errno.EBUSY, "it is still being copied", name)
    _drafts.add(draft)
    try:
        with _open_regular(source, name) as original:
            try:
                with _open_regular(target, new_name) as other:
                    _require_same(original, other)
            except FileNotFoundError:
                _copy(original, target, draft)
                rename_new(target, draft, target, new_name)
            os.fsync(target)
            os.unlink(name, dir_fd=source)
    finally:
        with suppress(OSError):
            os.unlink(draft, dir_fd=target)
        _drafts.remove(draft)


def _open_regular(directory: int, name: str) -> BinaryIO:
    if not stat.S_ISREG(os.lstat(name, dir_fd=directory).st_mode):
        raise FileExistsError(errno.EEXIST, "it is not a regular file", name)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    return open(os.open(name, flags, dir_fd=directory), "rb")


def _copy(original: BinaryIO, target: int, draft: str) -> None:
    status = os.fstat(original.fileno())
    with suppress(FileNotFoundError):
        os.unlink(draft, dir_fd=target)
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
    try:
        while os.sendfile(fd, original.fileno(), None, 64 * _PIECE):
            pass
        with suppress(PermissionError):  # not every file system has owners
            os.fchown(fd, status.st_uid, status.st_gid)
        with suppress(PermissionError):
            os.fchmod(fd, status.st_mode & 0o777)
            os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(fd)
    finally:
        os.close(fd)


def _require_same(original: BinaryIO, other: BinaryIO) -> None:
    while (piece := original.read(_PIECE)) == other.read(_PIECE):
        if not piece:
            return
    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
