"""The directory that holds the copy of a script, and whatever the script saves beside itself."""

import os
import shutil
from contextlib import suppress

from spoold.model.launch import Credentials, Result
from spoold.process import tree

SAVED = "saved"  # the name of the directory once it is among the attempt's output


class Work:
    """It serves one attempt after another, since making it takes longer than a short task does."""

    def __init__(self, path: str, file: str | None = None) -> None:
        """`file` names a copy that is there already."""
        self.path = path
        self._file = file
        self._made: os.stat_result | None = None  # set while the directory is fit for another task

    def put(self, name: str, script: bytes, owner: Credentials | None) -> str:
        """Write the copy, and return its path. Another user gets a fresh directory."""
        if owner or not self._made:
            self.remove()
            os.mkdir(self.path, 0o700)
            self._made = None if owner else os.stat(self.path)
        self._file, path = name, f"{self.path}/{name}"
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
        try:
            rest = memoryview(script)
            while rest:
                rest = rest[os.write(fd, rest) :]
            if owner:
                os.fchown(fd, *owner[:2])
                os.chown(self.path, *owner[:2])
        finally:
            os.close(fd)
        return path

    def has_savings(self, look_at_servers: bool = False) -> bool:
        """Tell whether the script has put anything beside its copy, or a server of its may yet."""
        try:
            if not self._file:
                return False
            if any(name != self._file for name in os.listdir(self.path)):
                return True
            servers = tree.descendants(os.getpid()) if look_at_servers else ()
            return any(os.path.samefile(f"/proc/{p.pid}/cwd", self.path) for p in servers)
        except OSError:
            return False

    def keep(self, destination: str | None) -> str:
        """Move the directory there, or else aside, and return where it now is."""
        self._made = self._file = None
        aside = f"{os.path.dirname(self.path)}/{SAVED}-{os.urandom(6).hex()}"
        for place in filter(None, (destination, aside)):
            with suppress(OSError):  # the destination may be on another file system, or a full one
                os.makedirs(os.path.dirname(place), exist_ok=True)
                os.rename(self.path, place)
                return place
        kept, self.path = self.path, f"{self.path}+"
        return kept

    def clear(self) -> None:
        """Remove the copy, and the directory too if the script has changed its mode or owner."""
        if not self._file:
            return
        with suppress(OSError):
            os.unlink(f"{self.path}/{self._file}")
            self._file = None
            if self._made and os.stat(self.path)[:5] == self._made[:5]:  # from mode to owner
                return
        self.remove()

    def remove(self) -> None:
        self._made = self._file = None
        shutil.rmtree(self.path, ignore_errors=True)


def noted(result: Result, place: str) -> Result:
    """Return the result with a note of where the script's savings are."""
    notes = result.note, f"what it saved beside itself is in {place}"
    return result._replace(note="; ".join(filter(None, notes)))
