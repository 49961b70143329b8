"""Refusing paths that someone else could write, or swap through a parent."""

import os
import shlex
import stat
from collections.abc import Iterator

from spoold.config import accounts
from spoold.errors import BadConfig

_MOST_LINKS = 40


def require_own(path: str, *others: int) -> None:
    """`path`, or as much of it as exists, is under the sole control of root, us and `others`."""
    require_safe_way(path, *others)
    if os.path.exists(path):
        _require(path, path, os.stat(path), {0, os.geteuid(), *others}, passing=False)


def require_safe_way(path: str, *others: int, whole: bool = False) -> None:
    """The same for each directory and link that leads to `path`. With `whole`, all must exist."""
    trusted = {0, os.geteuid(), *others}
    for step, status in _way_to(path, whole):
        _require(path, step, status, trusted, passing=True)


def require_passable(path: str, uid: int, goal: str) -> None:
    """The user of a queue's tasks can reach what lies under `path`."""
    path = os.path.realpath(nearest_existing(path))
    user = accounts.account(uid) if uid != os.geteuid() else None
    while user and path != "/":
        if not user.identity.may(os.stat(path), os.X_OK):
            remedy = f"Run: chmod o+x {shlex.quote(path)}"
            raise BadConfig(f"{user.name} cannot pass {path} to {goal}. {remedy}")
        path = os.path.dirname(path)


def make_directory(path: str, mode: int) -> None:
    """With exactly this mode, and with any missing parents open for others to pass."""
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
    subject = f"{goal} is not safe: {'it' if path == goal else path}"
    if status.st_uid not in users:
        owner, us = accounts.user_name(status.st_uid), accounts.user_name(os.geteuid())
        raise BadConfig(f"{subject} belongs to {owner}. Run: chown -h {us} {path}")
    # In a sticky directory such as /tmp, others cannot replace what is ours.
    if stat.S_ISLNK(status.st_mode) or (passing and status.st_mode & stat.S_ISVTX):
        return
    group_writes = status.st_mode & stat.S_IWGRP and not accounts.is_private(status.st_gid, users)
    if group_writes or status.st_mode & stat.S_IWOTH:
        raise BadConfig(f"{subject} can be written by other users. Run: chmod go-w {path}")


def _way_to(path: str, whole: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Each directory and link that the kernel passes, without the goal itself."""
    here, ahead, links = "/", path.split("/"), 0
    while ahead and links < _MOST_LINKS:
        if (name := ahead.pop(0)) in ("", "."):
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
            ahead, links = target.split("/") + ahead, links + 1
        else:
            here = step
