"""The hidden folder in a spool that one group of claimed scripts passes through."""

import os
from contextlib import suppress

from spoold.guard import copies
from spoold.intake import fs
from spoold.intake.survey import REJECTED
from spoold.system.io_thread import blocking


class ScriptFolder:
    """A claim folder of scripts. It is kept open, because the spool's user could swap it."""

    def __init__(self, spool: int, name: str, *, create: bool = False) -> None:
        self.name = name
        self.fd = fs.open_own(spool, name, 0o700, create=create)
        self._id = name.rpartition("-")[2]
        self._spool = spool

    def aside(self, name: str) -> str:
        """Return the path within the spool that a file is set aside at. It is not hidden there."""
        return f"{REJECTED}/{self._id}/{name.removeprefix(copies.PREFIX)}"

    def unlink(self, name: str) -> None:
        with suppress(FileNotFoundError):
            fs.unlink(name, dir_fd=self.fd)

    @blocking
    def move_aside(self, name: str) -> None:
        new_name = os.path.basename(self.aside(name))
        with (
            fs.open_own(self._spool, REJECTED, 0o755, create=True) as parent,
            fs.open_own(parent, self._id, 0o755, create=True) as target,
        ):
            with suppress(FileNotFoundError):
                os.rename(name, new_name, src_dir_fd=self.fd, dst_dir_fd=target)
            os.fsync(target)

    def remove(self) -> None:
        """Remove it durably: a power cut must not bring back a file whose claim is forgotten."""
        with suppress(FileNotFoundError, NotADirectoryError):
            fs.rmdir(self.name, dir_fd=self._spool)
        fs.fsync(self._spool)

    def close(self) -> None:
        fs.close(self.fd)
