"""Reading a script that is about to be lost, and saving a copy of it in its spool."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from spoold.intake.guard import copies

_LARGEST = 64 << 20  # of a script; importing that limit would double the size of the guard


class Snapshot(NamedTuple):
    content: bytes  # all of it, unless the file is larger than was asked for
    status: os.stat_result

    def grew_from(self, earlier: "Snapshot") -> bool:
        """Tell whether this is what appending to the earlier one would give."""
        longer = self.status.st_size > earlier.status.st_size
        return longer and self.content.startswith(earlier.content)


def snapshot(fd: int) -> Snapshot:
    status = os.fstat(fd)
    return Snapshot(os.pread(fd, min(status.st_size, _LARGEST), 0), status)


class Keeper:
    """Writes into one spool. Its user may swap any name there at any time."""

    def __init__(self, directory: int, reopen: Callable[[int, int], int]) -> None:
        self._directory = directory
        self._reopen = reopen
        self._remove_draft()

    def keep(self, kind: str, name: str, old: Snapshot) -> None:
        """Save a copy with the owner and mode of the original, or else record the loss."""
        if not old.status.st_size:
            return
        try:
            if len(old.content) == old.status.st_size:
                self._write_draft(old)
                self._rename(copies.DRAFT, copies.new_name(kind, name))
                return
        except OSError:
            self._remove_draft()
        self.record_loss(name)

    def record_loss(self, name: str) -> None:
        with suppress(OSError):
            os.mknod(copies.new_name(copies.LOST, name), 0o600, dir_fd=self._directory)

    def set_aside(self, kind: str, name: str) -> None:
        """Rename a file that must not run, so that the daemon rejects it."""
        with suppress(OSError):
            self._rename(name, copies.new_name(kind, name))

    def _write_draft(self, old: Snapshot) -> None:
        os.mknod(copies.DRAFT, 0o600, dir_fd=self._directory)  # unlike open, it does not wait
        made = os.open(copies.DRAFT, os.O_PATH | os.O_NOFOLLOW, dir_fd=self._directory)
        try:
            status = os.fstat(made)
            found = status.st_mode, status.st_uid, status.st_nlink, status.st_size
            if found != (stat.S_IFREG | 0o600, os.geteuid(), 1, 0):
                raise FileExistsError(copies.DRAFT)
            with open(self._reopen(made, os.O_WRONLY), "wb") as file:
                file.write(old.content)
                if not os.geteuid():
                    os.fchown(file.fileno(), old.status.st_uid, old.status.st_gid)
                os.fchmod(file.fileno(), old.status.st_mode & 0o777)
        finally:
            os.close(made)

    def _rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self._directory, dst_dir_fd=self._directory)

    def _remove_draft(self) -> None:
        with suppress(OSError):
            os.unlink(copies.DRAFT, dir_fd=self._directory)
