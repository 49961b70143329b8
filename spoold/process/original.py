"""Checking the file that a script was submitted from, when the script needs it (model/own_path)."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from spoold.model import own_path
from spoold.model.launch import Credentials, Launch
from spoold.process.spawn import CannotStart

_FRESH = 60.0  # a file that was written this shortly before it was submitted may be generated
_NEXT_WRITE = 0.5  # how long after submitting it a loop may take to write the next one
_MOST_LIBRARIES, _LONGEST_LIBRARY = 100, 1 << 20
_REMEDY = "Give each version a path of its own, and leave it there until its task has ended"


class Original:
    """Decides between the original and a copy, and vouches for the original afterwards."""

    def __init__(self, launch: Launch, script: bytes) -> None:
        assert launch.original
        self.path = launch.original
        self._launch = launch
        self._script = script
        self._running: os.stat_result | None = None
        # No alias reaches BASH_SOURCE, so such a library would be given the path of the copy.
        if (bash := own_path.unaliased(launch.argv)) and self._has_library_that_seeks_it():
            self._launch = launch._replace(argv=bash, need="file")

    @property
    def may_run_in_place(self) -> bool:
        return self._launch.need in ("file", "either")

    def command(self, make_copy: Callable[[], str]) -> list[str]:
        """Return what starts the script. Raise CannotStart if neither it nor a copy will do."""
        argv, need = self._launch.argv, self._launch.need
        if self.may_run_in_place:
            return [*argv, self.path if self._runs_in_place() else make_copy()]
        if not (obstacle := self._why_out_of_reach()):
            return [*argv, make_copy()]
        if need == "name":
            return [*argv[:-1], copy := make_copy(), copy]
        raise CannotStart(
            f"it looks for its own directory, {os.path.dirname(self.path)}: {obstacle}. "
            "Keep that within its user's reach until the task has ended"
        )

    def spoilt(self) -> str | None:
        """Return why the result is void, if the very file that ran was overwritten meanwhile."""
        if not self._running:
            return None
        status, content = self._read_script()
        if status and os.path.samestat(status, self._running) and self._script not in content:
            return f"{self.path} was overwritten while it ran. {_REMEDY}"
        return None

    def _has_library_that_seeks_it(self) -> bool:
        """Read the files that the script sources, and theirs, as far as their paths are spelt."""
        texts, seen = [(self.path, self._script)], set[str]()
        for path, text in texts:  # it grows as it is walked
            bases = "", os.path.dirname(path), *self._launch.directories[:1]
            for name in map(os.fsdecode, own_path.libraries(text)):
                for library in {os.path.normpath(f"{base}/{name}") for base in bases} - seen:
                    if len(seen) < _MOST_LIBRARIES:
                        seen.add(library)
                        texts.append((library, self._read(library, _LONGEST_LIBRARY)[1]))
        return any(own_path.seeks_its_caller(text) for _, text in texts[1:])

    def _runs_in_place(self) -> bool:
        launch = self._launch
        status, difference = self._compare()
        is_fresh = status and 0 < launch.accepted_at < status.st_ctime + _FRESH
        if launch.need == "either":
            return not difference and not is_fresh
        if is_fresh and (pause := launch.accepted_at + _NEXT_WRITE - time.time()) > 0:
            time.sleep(min(pause, _NEXT_WRITE))
            status, difference = self._compare()
        if difference:
            raise CannotStart(f"it looks at its own path, and {self.path} {difference}")
        self._running = status
        return True

    def _why_out_of_reach(self) -> str | None:
        """Check the directory. If it was removed, a stranger may have made another of its name."""
        try:
            with _rights_of(self._launch.credentials):
                os.stat(f"{os.path.dirname(self.path)}/.")
                parts = self.path.split("/")
                steps = [os.stat("/".join(parts[:n]) or "/") for n in range(1, len(parts))]
        except OSError as error:
            return error.strerror
        if any(up.st_mode & stat.S_IWOTH and self._is_suspect(s) for up, s in pairwise(steps)):
            return "another user has changed it since"
        return None

    def _is_suspect(self, status: os.stat_result) -> bool:
        user = self._launch.credentials[0] if self._launch.credentials else os.geteuid()
        return status.st_uid not in (0, user) and status.st_ctime > self._launch.accepted_at > 0

    def _compare(self) -> tuple[os.stat_result | None, str | None]:
        status, content = self._read_script()
        if not status:
            return None, f"is gone, or closed to its user. {_REMEDY}"
        if content.lstrip() != self._script.lstrip():
            if b"\r" in content or content.startswith("\ufeff".encode()):
                return status, "has a BOM or Windows line ends. Save it without them"
            return status, f"has changed since it was submitted. {_REMEDY}"
        if self._is_suspect(status):
            return status, f"was written by another user since it was submitted. {_REMEDY}"
        if not self._launch.argv and not status.st_mode & stat.S_IXUSR:
            return status, "is not executable. Use chmod +x"
        return status, None

    def _read_script(self) -> tuple[os.stat_result | None, bytes]:
        return self._read(self.path, len(self._script) + 4096)

    def _read(self, path: str, most: int) -> tuple[os.stat_result | None, bytes]:
        try:
            with _rights_of(self._launch.credentials):
                if not stat.S_ISREG(os.stat(path).st_mode):  # opening a device may do something
                    return None, b""
                fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                return os.fstat(fd), os.pread(fd, most, 0)
            finally:
                os.close(fd)
        except OSError:
            return None, b""


@contextmanager
def _rights_of(credentials: Credentials | None) -> Iterator[None]:
    """Look at files as the task's user, who must learn nothing of those that only root can read."""
    if not credentials:
        yield
        return
    uid, gid, groups = credentials
    our_gid, our_groups = os.getegid(), os.getgroups()
    try:
        os.setgroups(groups)
        os.setegid(gid)
        os.seteuid(uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(our_gid)
        os.setgroups(our_groups)
