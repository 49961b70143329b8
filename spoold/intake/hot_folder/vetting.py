"""Deciding whether a file may be given to a handler, which can read more than its uploader can."""

import os
import stat

from spoold.config import accounts, trust
from spoold.config.file import Queue
from spoold.intake.directory import trusted_users

UNREADABLE = (
    "others can write the directory, and one of them may have moved or linked it there without "
    "being able to read it. Make it readable by all, or upload a copy."
)
_NO_USER = 'others can write its directory, so the queue must say which "user" its handler runs as.'


def objection(queue: Queue, way: list[os.stat_result], file: os.stat_result) -> str | None:
    """Say why a file is unfit. `way` holds the status of the top directory and each below it."""
    if not stat.S_ISREG(file.st_mode):
        return "it is not a regular file."
    trusted = trusted_users(queue)
    for level, directory in enumerate(way):
        if trust.others_can_write(directory, trusted):
            if not queue.user_name:
                return _NO_USER
            return None if _was_readable(way[level:], file, trusted) else UNREADABLE
        if not directory.st_mode & (stat.S_IXGRP | stat.S_IXOTH):  # nobody else gets further
            break
    return None


def is_same_or_public(file: os.stat_result, inode: str) -> bool:
    """Tell whether a claimed file is the one that was found fit, or one that anyone can read."""
    is_fit = str(file.st_ino) == inode or bool(file.st_mode & stat.S_IROTH)
    return is_fit and stat.S_ISREG(file.st_mode)


def _was_readable(way: list[os.stat_result], file: os.stat_result, trusted: set[int]) -> bool:
    """Tell whether whoever put a file below `way[0]`, which others can write, could read it."""
    top, *below = way
    if file.st_mode & stat.S_IROTH and all(each.st_mode & stat.S_IXOTH for each in below):
        return True
    only_a_group_writes = top.st_uid in trusted and not top.st_mode & stat.S_IWOTH
    if only_a_group_writes and all(
        each.st_gid == top.st_gid and each.st_mode & stat.S_IRGRP for each in [*below, file]
    ):
        return True
    if file.st_nlink > 1:
        return False
    if not below and file.st_ctime_ns == file.st_mtime_ns:  # written here: a rename sets ctime
        return True
    if file.st_uid in trusted:
        return False
    owner = accounts.account(file.st_uid)
    identity = owner.identity if owner else accounts.Identity(file.st_uid, file.st_gid, [])
    return any(identity.may(each, os.W_OK) for each in (top, *below[:1]))
