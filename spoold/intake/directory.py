"""A spool directory: making it, opening it, and who must own it."""

import os
import re
import stat

from spoold.config import accounts, trust
from spoold.config.file import Queue
from spoold.errors import BadConfig

_HAS_ANOTHER_USE = re.compile(
    r"/(boot|dev|etc|home|mnt|opt|root|run|srv|tmp|usr|var)|(/usr(/local)?)?/(s?bin|lib)"
    r"|/home/[^/]+(/bin)?|/var/(backups|lib|log|spool|tmp|www)|/dev/shm|/etc/cron\.\w+"
)


def inspect(queue: Queue) -> None:
    """Raise what `prepare` would, and change nothing."""
    if queue.path_fault:
        raise BadConfig(queue.path_fault)
    if queue.uid != os.geteuid() != 0:
        user = accounts.user_name(queue.uid)
        raise BadConfig(f'queue "{queue.name}" runs tasks as {user}, so the daemon must be root.')
    if not queue.spool:
        return
    if _HAS_ANOTHER_USE.fullmatch(os.path.realpath(queue.spool)):
        raise BadConfig(
            f'{queue.spool} cannot be the spool of queue "{queue.name}": all that is in it would '
            "be run and removed. Give it a directory of its own."
        )
    try:
        for path in queue.hot_folder.outside() if queue.hot_folder else ():
            os.close(trust.open_directory(trust.nearest_existing(path)))
        if queue.hot_folder and os.path.lexists(queue.spool):
            os.close(_open_hot_folder(queue))
            return
        trust.require_safe_way(queue.spool, queue.uid)
        _require_fit(queue, os.stat(queue.spool))
    except FileNotFoundError:
        _require_ours_to_give(queue)
    except OSError as error:
        raise BadConfig(f"{error.filename or queue.spool}: {error.strerror}.") from None


def prepare(queue: Queue) -> int:
    """Open a queue's spool, and make it first if need be.

    Whoever can write a spool of scripts can act as the queue's user, so it is given to that user
    and closed to others. A hot folder that exists stays as it is.
    """
    inspect(queue)
    try:
        if not os.path.lexists(queue.spool):
            _require_ours_to_give(queue)
            trust.make_directory(queue.spool, 0o700)
        elif queue.hot_folder:
            return _open_hot_folder(queue)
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
        mode = 0o700 if queue.drop_group is None else 0o770
        if status.st_mode & 0o777 != mode:
            os.fchmod(fd, mode)
    except OSError as error:
        os.close(fd)
        raise BadConfig(f"{queue.spool} cannot be given its owner: {error.strerror}.") from None
    except BadConfig:
        os.close(fd)
        raise
    return fd


def identity(status: os.stat_result) -> tuple[int, ...]:
    """Return what must stay the same for a spool to need no new inspection."""
    return status.st_dev, status.st_ino, status.st_mode, status.st_uid, status.st_gid


def trusted_users(queue: Queue) -> set[int]:
    return {0, os.geteuid(), queue.uid}


def _open_hot_folder(queue: Queue) -> int:
    fd = trust.open_directory(queue.spool)
    if not queue.user_name and trust.others_can_write(os.fstat(fd), trusted_users(queue)):
        os.close(fd)
        raise BadConfig(
            f'other users can write {queue.spool}, so queue "{queue.name}" must say which "user" '
            "its handler runs as."
        )
    return fd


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
    if status.st_mode & stat.S_IWOTH or (
        status.st_mode & stat.S_IWGRP
        and status.st_gid != queue.drop_group
        and not accounts.is_private(status.st_gid, {queue.uid})
    ):
        raise BadConfig(f"{path} is not safe: other users can write it. Run: chmod 700 {path}")


def _require_ours_to_give(queue: Queue) -> None:
    """Refuse to make a spool under a user's directory: a link could have us give away another."""
    try:
        trust.require_safe_way(queue.spool)
    except BadConfig:
        user = accounts.user_name(queue.uid)
        raise BadConfig(
            f"{queue.spool} lies under a directory of {user}, who must therefore make and own it."
        ) from None
