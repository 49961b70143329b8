"""The guard: a small process that keeps a dropped script when its name is written again.

It is a process of its own so that it never waits for the daemon, and works on through a restart.
What it saves, and each loss that it sees, it leaves in the spool under the names in copies.py.

A script can be lost in two ways. Its name may be given to another file, which names.py follows.
Or it may be overwritten in place, which opens.py sees coming if the guard may use fanotify.
In a hot folder nothing is kept: uploads.py only records each file whose name another takes.
"""

from enum import Enum


class Protection(Enum):
    """How well a spool's scripts are kept when a name is written again, and why no better."""

    FULL = "full", None
    NOT_ROOT = "partial", "the daemon is not root"
    FORBIDDEN = "partial", "the daemon lacks CAP_SYS_ADMIN, or its container forbids fanotify"
    OLD_KERNEL = "partial", "the kernel has no fanotify, or is older than Linux 5.10"
    NO_MOUNT = "partial", "the guard is not allowed to clone and mark the spool's mount"
    FILE_SYSTEM = "partial", "the spool's file system lacks the file handles that fanotify needs"
    REMOTE = "partial", "the spool is on a network or FUSE file system"
    LIMITS = "partial", "the guard has run into a limit on open files or on fanotify"
    NONE = "none", None

    def __init__(self, level: str, cause: str | None) -> None:
        self.level = level
        self.cause = cause
