"""Holding a dropped file still while it is taken."""

import os
import stat

from spoold.config import accounts
from spoold.intake.settling import signature
from spoold.system import leases
from spoold.system.io_thread import blocking


class Busy(Exception):
    """Someone has the file open for writing."""


class Held:
    """A file under a read lease: a writer's open now waits for us, and we can tell that it does.

    It holds the open file, its status when it was opened, and where it lies. Making one raises Busy
    if the file has a writer. A `Taker` keeps it for the six steps, and closing it ends the lease.
    """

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
