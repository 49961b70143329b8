"""Reading a script that is about to be lost, and saving a copy of it in its spool."""

import os
from contextlib import suppress
from typing import NamedTuple

from spoold.intake.guard import copies

_LARGEST = 64 << 20  # of a script; importing that limit would double the size of the guard


class Snapshot(NamedTuple):
    """A file as it was at one moment."""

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
    """Writes copies into one spool."""

    def __init__(self, directory: int, draft: str = copies.DRAFT) -> None:
        self._directory = directory
        self._draft = draft
        self._remove_draft()

    def keep(self, kind: str, name: str, old: Snapshot) -> None:
        """Save a copy with the owner and mode of the original, or else record the loss."""
        if not old.status.st_size:
            return
        try:
            if len(old.content) == old.status.st_size:
                self._write_draft(old)
                self._rename(self._draft, copies.new_name(kind, name))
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
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(self._draft, flags, 0o600, dir_fd=self._directory), "wb") as file:
            file.write(old.content)
            if not os.geteuid():
                os.fchown(file.fileno(), old.status.st_uid, old.status.st_gid)
            os.fchmod(file.fileno(), old.status.st_mode & 0o777)

    def _rename(self, old: str, new: str) -> None:
        os.rename(old, new, src_dir_fd=self._directory, dst_dir_fd=self._directory)

    def _remove_draft(self) -> None:
        with suppress(OSError):
            os.unlink(self._draft, dir_fd=self._directory)
