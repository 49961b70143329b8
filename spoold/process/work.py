"""The directory that holds the copy of a script, and whatever the script saves beside itself."""

import os
from contextlib import suppress

from spoold.model.launch import Launch, Result
from spoold.process import shared_copy, tree
from spoold.system.disk import remove_tree

SAVED = "saved"  # the name of the directory once it is among the attempt's output


class Work:
    """A runner's directory, which holds at most one copy of a script.

    It serves one attempt after another, since making a directory takes longer than a short task.
    The copy of a script that never learns its own path cannot have been linked, locked or passed
    on, so it too is kept, and is renamed and overwritten for the next.
    """

    def __init__(self, path: str, file: str | None = None) -> None:
        """`file` names a copy that is there already."""
        self.path = path
        self._file = file
        self._made: os.stat_result | None = None  # set while the directory is fit for another task
        self._is_reusable = False  # the copy may be overwritten for the next script
        self._shared: str | None = None  # the path from `shared_copy.join`

    def put(self, launch: Launch, script: bytes) -> str:
        """Write the copy, and return its path. Another user gets a fresh directory."""
        owner, path = launch.credentials, f"{self.path}/{launch.file}"
        is_reusable = launch.copy_is_reusable and not owner
        if not (is_reusable and self._rename_copy(path)):
            self._make_room(is_fresh=bool(owner))
        self._file, self._is_reusable = launch.file, is_reusable
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o700)
        try:
            done = 0
            while done < len(script):
                done += os.write(fd, script[done:])
            if os.fstat(fd).st_size > done:
                os.ftruncate(fd, done)
            if owner:
                os.fchown(fd, *owner[:2])
        finally:
            os.close(fd)  # the kernel starts no file that is open for writing
        if launch.locks_itself and launch.token:  # `run` has no place to meet other copies
            self._shared = shared_copy.join(path, script)
        if owner:
            os.chown(self.path, *owner[:2])
        return path

    def has_savings(self, look_at_servers: bool = False) -> bool:
        """Tell whether the script has put anything beside its copy, or a server of its may yet."""
        if not self._file or self._is_reusable:
            return False
        try:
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
        """Remove the copy after its attempt, unless the next can use it."""
        if self._file and not self._is_reusable and not self._remove_copy():
            self.remove()
        if self._shared:
            shared_copy.leave(self._shared)
            self._shared = None

    def remove(self) -> None:
        self._made = self._file = None
        remove_tree(self.path)

    def _rename_copy(self, path: str) -> bool:
        with suppress(OSError):
            if self._file and self._is_reusable:
                os.rename(f"{self.path}/{self._file}", path)
                return True
        return False

    def _make_room(self, is_fresh: bool) -> None:
        is_fit = self._made and not is_fresh and os.path.isdir(self.path)
        if not is_fit or (self._file and not self._remove_copy()):
            self.remove()
            with suppress(FileExistsError):  # unless someone has removed it
                os.mkdir(parent := os.path.dirname(self.path))
                os.chmod(parent, 0o711)
            os.mkdir(self.path, 0o700)
            self._made = None if is_fresh else os.stat(self.path)

    def _remove_copy(self) -> bool:
        """Remove the copy, and tell whether the directory's mode and owner are as we made them."""
        try:
            os.unlink(f"{self.path}/{self._file}")
            self._file = None
            return self._made is not None and os.stat(self.path)[:5] == self._made[:5]
        except OSError:
            return False


def noted(result: Result, place: str) -> Result:
    """Return the result with a note of where the files that the script saved are."""
    return result.with_note(f"what it saved beside itself is in {place}")
