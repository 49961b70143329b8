"""The lock files of runners and borrowers. A file's lock is the proof that its holder lives."""

import os
from contextlib import suppress

from filelock import lock_descriptor


class LockFiles:
    """Makes, tests and removes the lock files in one directory."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def path(self, name: str) -> str:
        return f"{self._directory}/{name}"

    def names(self) -> set[str]:
        return {name.removesuffix(".sock") for name in os.listdir(self._directory)}

    def create(self, name: str, access: int) -> int:
        """Return a locked descriptor. Its receiver holds the lock once ours is closed."""
        fd = os.open(self.path(name), access | os.O_CREAT | os.O_EXCL, 0o600)
        lock_descriptor(fd, blocking=False)
        return fd

    def is_held(self, name: str) -> bool:
        """Tell whether a file is locked. In doubt say yes, so that no slot is given out twice."""
        try:
            with open(self.path(name), "rb") as file:
                return not lock_descriptor(file.fileno(), blocking=False)
        except FileNotFoundError:
            return False
        except OSError:
            return True

    def remove(self, name: str) -> None:
        for path in (f"{self.path(name)}.sock", self.path(name)):
            with suppress(OSError):  # the next daemon tries again
                os.unlink(path)
