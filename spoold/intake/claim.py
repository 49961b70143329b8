"""Holding a dropped file still, and the hidden folders that claimed files pass through."""

import fcntl
import os
import stat
from contextlib import suppress

from spoold.config import mounts
from spoold.intake.directory import REJECTED
from spoold.intake.settling import signature


class Busy(Exception):
    """Someone has the file open for writing."""


class Held:
    """A file under a read lease: a writer's open now waits for us, and we can tell that it does."""

    def __init__(self, directory: int, name: str, leases_work: bool) -> None:
        self.name = name
        self.status = os.lstat(name, dir_fd=directory)
        self.fd: int | None = None  # none for what is no regular file, or is unreadable
        self._leased = False
        if not stat.S_ISREG(self.status.st_mode):
            return
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            self.fd = os.open(name, flags, dir_fd=directory)
            self._leased = leases_work and _lease(self.fd)
            self.status = os.fstat(self.fd)
        except PermissionError:
            pass
        except BlockingIOError:
            self.close()
            raise Busy from None

    def is_intact(self, directory: int) -> bool:
        """Whether no writer has come, and the name in `directory` is still this very file."""
        if self._leased and self.fd and fcntl.fcntl(self.fd, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
            return False
        try:
            now = os.lstat(self.name, dir_fd=directory)
        except FileNotFoundError:
            return False
        return signature(now) == signature(self.status)

    def read(self) -> bytes:
        assert self.fd is not None
        with open(self.fd, "rb", buffering=0, closefd=False) as file:
            return file.read(self.status.st_size)

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


def _lease(fd: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        raise
    except OSError:  # another's file, or a file system without leases: settling alone decides
        return False
    return True


def leases_work(spool: int) -> bool:
    """NFS and SMB refuse a lease just as if a writer were there, so none would ever be taken."""
    return not mounts.remote_type(os.fstat(spool).st_dev)


class Folder:
    """Held by descriptor, with its owner checked, because the spool's user could swap it."""

    def __init__(self, spool: int, name: str, *, create: bool = False) -> None:
        self.name = name
        self.busy = False
        self._spool = spool
        self.fd = _own_directory(spool, name, 0o700, create)

    @property
    def aside(self) -> str:
        """Where its rejected files go, relative to the spool."""
        return f"{REJECTED}/{self.name.rpartition('-')[2]}"

    def unlink(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    def move_aside(self, name: str) -> None:
        parent = _own_directory(self._spool, REJECTED, 0o755, create=True)
        try:
            target = _own_directory(parent, os.path.basename(self.aside), 0o755, create=True)
        finally:
            os.close(parent)
        try:
            with suppress(FileNotFoundError):
                os.rename(name, name, src_dir_fd=self.fd, dst_dir_fd=target)
            os.fsync(target)
        finally:
            os.close(target)

    def remove(self) -> None:
        """For good: a power cut must not bring back a file whose claim has been forgotten."""
        with suppress(FileNotFoundError, NotADirectoryError):
            os.rmdir(self.name, dir_fd=self._spool)
        os.fsync(self._spool)

    def close(self) -> None:
        os.close(self.fd)


def _own_directory(parent: int, name: str, mode: int, create: bool) -> int:
    if create:
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    status = os.fstat(fd)
    if status.st_uid != os.geteuid() or status.st_mode & 0o777 & ~mode:
        os.close(fd)
        raise PermissionError(0, "it is not the daemon's own; move it away", name)
    if status.st_mode & 0o777 != mode:
        os.fchmod(fd, mode)
    return fd
