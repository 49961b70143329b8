"""A runner's directory for the copy of a script.

It stays the runner's own, so that a task's user cannot swap what is cleaned up. It is kept from one
task to the next, because making and removing it takes longer than a short task.
"""

import os
import shutil
from contextlib import suppress

from spoold.model.launch import Credentials


class Work:
    def __init__(self, path: str) -> None:
        self._path = path
        self._made: os.stat_result | None = None

    def put(self, name: str, script: bytes, owner: Credentials | None) -> str:
        if not self._made:
            os.mkdir(self._path, 0o711)
            self._made = os.stat(self._path)
        path = f"{self._path}/{name}"
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
        try:
            rest = memoryview(script)
            while rest:
                rest = rest[os.write(fd, rest) :]
            if owner:
                os.fchown(fd, *owner[:2])
        finally:
            os.close(fd)
        return path

    def clear(self, name: str) -> None:
        """A task with our rights may have written beside its script, or changed the directory."""
        with suppress(OSError):
            os.unlink(f"{self._path}/{name}")
            now, made = os.stat(self._path), self._made
            if made and now[:5] == made[:5] and not os.listdir(self._path):  # mode to owner
                return
        self.remove()

    def remove(self) -> None:
        self._made = None
        shutil.rmtree(self._path, ignore_errors=True)
