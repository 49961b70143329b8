"""Holding a dropped file still, and the hidden folders that claimed files pass through."""

import os
import stat
from contextlib import suppress

from spoold.config import accounts
from spoold.intake.settling import signature
from spoold.intake.survey import REJECTED
from spoold.system import leases
from spoold.system.io_thread import blocking


class Busy(Exception):
    """Someone has the file open for writing."""


class Held:
    """A file under a read lease: a writer's open now waits for us, and we can tell that it does."""

    @blocking
    def __init__(
        self, directory: int, path: str, leases_work: bool, bypass: int | None = None
    ) -> None:
        """`bypass` is another descriptor of the directory, to open the file through."""
        self.directory = directory
        self.path = path
        self.status = os.lstat(path, dir_fd=directory)
        self.fd: int | None = None  # none for what is no regular file, or is unreadable
        self._leases_work = leases_work
        if not stat.S_ISREG(self.status.st_mode):
            return
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
            self.fd = os.open(path, flags, dir_fd=bypass or directory)
        except PermissionError:
            return
        except BlockingIOError:
            raise Busy from None
        if self._has_writer():
            self.close()
            raise Busy
        self.status = os.fstat(self.fd)

    @blocking
    def move(self, directory: int, path: str) -> None:
        os.rename(self.path, path, src_dir_fd=self.directory, dst_dir_fd=directory)
        self.directory, self.path = directory, path

    def is_readable_by(self, uid: int) -> bool:
        if uid in (os.geteuid(), self.status.st_uid):
            return True
        user = accounts.account(uid)
        return bool(user and user.identity.may(self.status, os.R_OK))

    @blocking
    def is_in_place(self) -> bool:
        """Tell whether its path still leads to this very file, unchanged."""
        try:
            return signature(os.lstat(self.path, dir_fd=self.directory)) == signature(self.status)
        except FileNotFoundError:
            return False

    @blocking
    def is_intact(self) -> bool:
        return not self._has_writer() and self.is_in_place()

    @blocking
    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def _has_writer(self) -> bool:
        """Ask for the lease each time: a writer that waits for the guard has not yet broken it."""
        return self._leases_work and self.fd is not None and leases.has_writer(self.fd)


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"


class Folder:
    """A claim folder of scripts. It is kept open, because the spool's user could swap it."""

    @blocking
    def __init__(self, spool: int, name: str, *, create: bool = False) -> None:
        self.name = name
        self.busy = False
        self._spool = spool
        self.fd = own_directory(spool, name, 0o700, create)

    @property
    def aside(self) -> str:
        """Return the directory that its rejected files go to, relative to the spool."""
        return f"{REJECTED}/{self.name.rpartition('-')[2]}"

    @blocking
    def unlink(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self.fd)

    @blocking
    def move_aside(self, name: str, new_name: str) -> None:
        parent = own_directory(self._spool, REJECTED, 0o755, create=True)
        try:
            target = own_directory(parent, os.path.basename(self.aside), 0o755, create=True)
        finally:
            os.close(parent)
        try:
            with suppress(FileNotFoundError):
                os.rename(name, new_name, src_dir_fd=self.fd, dst_dir_fd=target)
            os.fsync(target)
        finally:
            os.close(target)

    @blocking
    def remove(self) -> None:
        """Remove it durably: a power cut must not bring back a file whose claim is forgotten."""
        with suppress(FileNotFoundError, NotADirectoryError):
            os.rmdir(self.name, dir_fd=self._spool)
        os.fsync(self._spool)

    @blocking
    def close(self) -> None:
        os.close(self.fd)


@blocking
def own_directory(parent: int, name: str, mode: int, create: bool) -> int:
    """Open a directory that is the daemon's and no more open than `mode`, and give it that mode."""
    if create:
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    status = os.fstat(fd)
    if status.st_uid != os.geteuid() or status.st_mode & 0o777 & ~mode:
        os.close(fd)
        raise PermissionError(0, "it is not the daemon's own; move it away", name)
    if status.st_mode & 0o1777 != mode:
        os.fchmod(fd, mode)
    return fd
