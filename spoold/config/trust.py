"""Refusing paths that someone else could write, or swap through a parent."""

import os
import shlex
import stat
from collections.abc import Iterator

from spoold.config import accounts
from spoold.errors import BadConfig

_MOST_LINKS = 40


def require_own(path: str, *others: int) -> None:
    """Refuse a path that anyone but root, us and `others` controls, as far as it exists."""
    require_safe_way(path, *others)
    if os.path.exists(path):
        _require(path, path, os.stat(path), {0, os.geteuid(), *others}, passing=False)


def require_safe_way(path: str, *others: int, whole: bool = False) -> None:
    """Do the same for each directory and link on the way there. With `whole`, all must exist."""
    trusted = {0, os.geteuid(), *others}
    for step, status in _way_to(path, whole):
        _require(path, step, status, trusted, passing=True)


def require_passable(path: str, uid: int, goal: str) -> None:
    """Refuse a path under which this user could reach nothing."""
    path = os.path.realpath(nearest_existing(path))
    user = accounts.account(uid) if uid != os.geteuid() else None
    while user and path != "/":
        if not user.identity.may(os.stat(path), os.X_OK):
            remedy = f"Run: chmod o+x {shlex.quote(path)}"
            raise BadConfig(f"{user.name} cannot pass {path} to {goal}. {remedy}")
        path = os.path.dirname(path)


def open_directory(path: str) -> int:
    """Open a directory, unless someone other than its owner could have led the path there."""
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(fd)
        require_safe_way(path, status.st_uid, whole=True)
        # The way may have led elsewhere when we opened it.
        entry = os.lstat(path)
        if stat.S_ISLNK(entry.st_mode) and entry.st_uid in (0, os.geteuid(), status.st_uid):
            entry = os.stat(path)
        if not os.path.samestat(status, entry):
            raise BadConfig(f"{path} is not safe: it was swapped for another directory.")
    except BaseException:
        os.close(fd)
        raise
    return fd


def others_can_write(status: os.stat_result, users: set[int]) -> bool:
    """Tell whether anyone but these users can write a file or a directory."""
    if status.st_uid not in users or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not accounts.is_private(status.st_gid, users)


def make_directory(path: str, mode: int) -> None:
    """Make a directory with exactly this mode, and any missing parents for others to pass."""
    if not os.path.lexists(path):
        make_directory(os.path.dirname(path), 0o755)
        umask = os.umask(0)  # a chmod afterwards could be led elsewhere
        try:
            os.mkdir(path, mode)
        except FileExistsError:  # two daemons may share a parent, but nobody else
            require_own(path)
        finally:
            os.umask(umask)


def nearest_existing(path: str) -> str:
    return path if os.path.exists(path) else nearest_existing(os.path.dirname(path))


def _require(goal: str, path: str, status: os.stat_result, users: set[int], passing: bool) -> None:
    """Refuse `goal` if others control `path`, which is the goal or, if `passing`, on the way."""
    subject = f"{goal} is not safe: {'it' if path == goal else path}"
    if status.st_uid not in users:
        owner, us = accounts.user_name(status.st_uid), accounts.user_name(os.geteuid())
        raise BadConfig(f"{subject} belongs to {owner}. Run: chown -h {us} {path}")
    # In a sticky directory such as /tmp, others cannot replace what is ours.
    if stat.S_ISLNK(status.st_mode) or (passing and status.st_mode & stat.S_ISVTX):
        return
    if others_can_write(status, users):
        raise BadConfig(f"{subject} can be written by other users. Run: chmod go-w {path}")


def _way_to(path: str, whole: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each directory and link that the kernel passes, without the goal itself."""
    here = "/"
    ahead = path.split("/")
    links = 0
    while ahead and links < _MOST_LINKS:
        name = ahead.pop(0)
        if name in ("", "."):
            continue
        try:
            yield here, os.lstat(here)
            step = os.path.normpath(os.path.join(here, name))
            status = os.lstat(step)
        except (FileNotFoundError, NotADirectoryError):
            if whole:
                raise
            return
        if stat.S_ISLNK(status.st_mode):
            yield step, status
            target = os.readlink(step)
            here = "/" if target.startswith("/") else here
            ahead = target.split("/") + ahead
            links += 1
        else:
            here = step
