"""A spool directory: who must own it, and what in it counts as a drop."""

import os
import re
import stat
from collections.abc import Collection
from typing import Literal, NamedTuple

from spoold.config import accounts, trust
from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.model.names import why_left_alone

CLAIM_PREFIX = ".spoold-"
REJECTED = ".rejected"
EMPTY = "it is empty"

_HAS_ANOTHER_USE = re.compile(
    r"/(boot|dev|etc|home|mnt|opt|root|run|srv|tmp|usr|var)|(/usr(/local)?)?/(s?bin|lib)"
    r"|/home/[^/]+(/bin)?|/var/(backups|lib|log|spool|tmp|www)|/dev/shm|/etc/cron\.\w+"
)


class Survey(NamedTuple):
    """What lies in a spool directory."""

    drops: Collection[str]
    left_alone: dict[str, str]  # with the reason for each
    # How well a script is kept when its name is written again before it is taken.
    protection: Literal["full", "partial", "none"] | None = None


def inspect(queue: Queue) -> None:
    """Raise what `prepare` would, and change nothing."""
    if queue.uid != os.geteuid() != 0:
        user = accounts.user_name(queue.uid)
        raise BadConfig(f'queue "{queue.name}" runs tasks as {user}, so the daemon must be root.')
    if _HAS_ANOTHER_USE.fullmatch(os.path.realpath(queue.spool)):
        raise BadConfig(
            f'{queue.spool} cannot be the spool of queue "{queue.name}": all that is in it would '
            "be run and removed. Give it a directory of its own."
        )
    trust.require_safe_way(queue.spool, queue.uid)
    try:
        _require_fit(queue, os.stat(queue.spool))
    except FileNotFoundError:
        _require_ours_to_give(queue)
    except OSError as error:
        raise BadConfig(f"{queue.spool}: {error.strerror}.") from None


def prepare(queue: Queue) -> int:
    """Open it, and make it first if need be. Whoever can write it can act as the queue's user."""
    inspect(queue)
    try:
        if not os.path.lexists(queue.spool):
            _require_ours_to_give(queue)
            trust.make_directory(queue.spool, 0o700)
        fd = os.open(queue.spool, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise BadConfig(f"{queue.spool}: {error.strerror}.") from error
    try:
        status = os.fstat(fd)
        _require_fit(queue, status)  # again: it is the descriptor that we go on to trust
        if status.st_uid != queue.uid:  # the way may have led elsewhere when we opened it
            trust.require_safe_way(queue.spool, whole=True)
            if not os.path.samestat(status, os.lstat(queue.spool)):
                raise BadConfig(f"{queue.spool} is a link. Give its target to the queue's user.")
        gid = status.st_gid if queue.drop_group is None else queue.drop_group
        if (status.st_uid, status.st_gid) != (queue.uid, gid):
            os.fchown(fd, queue.uid, gid)
        if status.st_mode & 0o777 != (mode := 0o700 if queue.drop_group is None else 0o770):
            os.fchmod(fd, mode)
    except OSError as error:
        os.close(fd)
        raise BadConfig(f"{queue.spool} cannot be given its owner: {error.strerror}.") from None
    except BadConfig:
        os.close(fd)
        raise
    return fd


def require_closed(queue: Queue, status: os.stat_result) -> None:
    if status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP
        and status.st_gid != queue.drop_group
        and not accounts.is_private(status.st_gid, {queue.uid})
    ):
        path = queue.spool
        raise BadConfig(f"{path} is not safe: other users can write it. Run: chmod 700 {path}")


def _require_fit(queue: Queue, status: os.stat_result) -> None:
    path = queue.spool
    if not stat.S_ISDIR(status.st_mode):
        raise BadConfig(f"{path} is not a directory.")
    if status.st_uid == os.geteuid() != queue.uid:
        _require_ours_to_give(queue)
    elif status.st_uid != queue.uid:
        owner, user = accounts.user_name(status.st_uid), accounts.user_name(queue.uid)
        remedy = f"Run: chown {user} {path} && chmod 700 {path}"
        raise BadConfig(f"{path} is not safe: it belongs to {owner}. {remedy}")
    require_closed(queue, status)


def _require_ours_to_give(queue: Queue) -> None:
    """A user who controls the way to the spool could lead us to give away any directory."""
    try:
        trust.require_safe_way(queue.spool)
    except BadConfig:
        user = accounts.user_name(queue.uid)
        raise BadConfig(
            f"{queue.spool} lies under a directory of {user}, who must therefore make and own it."
        ) from None


def look(directory: int, name: str) -> os.stat_result | str | None:
    """A drop's status, or why the file is left alone. None if it is gone, or is our own."""
    if name.startswith(CLAIM_PREFIX) or name == REJECTED:
        return None
    if why := why_left_alone(name):
        return why
    try:
        status = os.lstat(name, dir_fd=directory)
    except OSError:
        return None
    return EMPTY if stat.S_ISREG(status.st_mode) and not status.st_size else status


def survey(queue: Queue) -> Survey:
    """The drops and the files that are left alone, for when no daemon keeps track of them."""
    try:
        fd = os.open(queue.spool, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return Survey([], {})
    try:
        found = {name: look(fd, name) for name in os.listdir(fd)}
    finally:
        os.close(fd)
    drops = [name for name, seen in found.items() if isinstance(seen, os.stat_result)]
    return Survey(drops, {name: seen for name, seen in found.items() if isinstance(seen, str)})
