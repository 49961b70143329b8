"""Choosing between the file that a script was submitted from and its stored copy.

backends/slurm/wrapper.sh makes the same choice on a node.
"""

import os
import stat
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Literal

from spoold.model.launch import Credentials, Launch
from spoold.process.spawn import CannotStart

_INSTALLED_AFTER = 60.0  # a file that is newer than this when submitted may be generated
_NEXT_WRITE = 0.5  # how long after submitting it a loop may take to write the next one
_REMEDY = "Give each version a path of its own, and leave it there until its task has ended"


class Original:
    """The submitted file of one attempt, which it looks at with the rights of the task's user.

    The supervisor calls `choose` before the attempt, and `why_void` after it. The file is chosen
    only while it holds exactly the submitted text.
    """

    def __init__(self, launch: Launch, script: bytes) -> None:
        assert launch.original
        self.path = launch.original
        self._launch = launch
        self._script = script
        self._running: os.stat_result | None = None  # the file, if it was chosen

    def choose(self) -> Literal["in place", "alias", "copy"]:
        """Say how the script is to run. Raise CannotStart if it needs what is no longer there."""
        launch = self._launch
        if obstacle := self._why_out_of_reach():
            if launch.need:
                raise CannotStart(
                    f"it looks for its own directory, {os.path.dirname(self.path)}: {obstacle}. "
                    "Keep that within its user's reach until the task has ended"
                )
            return "copy"  # under the original's name, it might load what a stranger puts there
        self._require_same_links()
        status, difference = self._compare()
        is_installed = status and status.st_ctime + _INSTALLED_AFTER < launch.accepted_at
        if launch.need == "file":
            if not is_installed:  # it is better to fail now than to be overwritten halfway
                pause = launch.accepted_at + _NEXT_WRITE - time.time()
                time.sleep(min(max(pause, 0), _NEXT_WRITE))
                status, difference = self._compare()
            if difference:
                raise CannotStart(f"it looks at its own file, and {self.path} {difference}")
        elif difference or not is_installed:
            return "alias" if launch.alias else "copy"
        self._running = status
        return "in place"

    def is_executable(self) -> bool:
        with _rights_of(self._launch.credentials):
            return os.access(self.path, os.X_OK, effective_ids=True)

    def why_void(self) -> str | None:
        """Return why the result is void, if the very file that ran was overwritten meanwhile."""
        if not self._running:
            return None
        status, content = self._read()
        if status and os.path.samestat(status, self._running) and self._script not in content:
            return f"{self.path} was overwritten while it ran. {_REMEDY}"
        return None

    def _require_same_links(self) -> None:
        """Keep the text of one release from the files of another, as behind a link `current`."""
        with _rights_of(self._launch.credentials):
            target = os.path.realpath(self.path)
        if self._launch.real_path not in (None, target):
            raise CannotStart(
                f"a link in {self.path} has changed since it was submitted, when that led to "
                f"{self._launch.real_path}. Submit it again"
            )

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
        return status.st_uid not in (0, user) and status.st_ctime > self._launch.accepted_at

    def _compare(self) -> tuple[os.stat_result | None, str | None]:
        """Return the file's status, and why it cannot stand for the submitted text."""
        status, content = self._read()
        if not status:
            return None, f"is gone, or closed to its user. {_REMEDY}"
        if content != self._script:
            if content.removeprefix(BOM_UTF8).replace(b"\r", b"").strip() == self._script.strip():
                return status, "has a BOM, Windows line ends or a blank first line. Save it without"
            return status, f"has changed since it was submitted. {_REMEDY}"
        if self._is_suspect(status):
            return status, f"was written by another user since it was submitted. {_REMEDY}"
        if not self._launch.argv and not self.is_executable():
            return status, "is not executable. Use chmod +x"
        return status, None

    def _read(self) -> tuple[os.stat_result | None, bytes]:
        try:
            with _rights_of(self._launch.credentials):
                if not stat.S_ISREG(os.stat(self.path).st_mode):  # opening a device may act on it
                    return None, b""
                fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                return os.fstat(fd), os.pread(fd, 2 * len(self._script) + 4096, 0)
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
