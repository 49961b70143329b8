"""The files that the guard leaves in a spool, and that the daemon takes as drops."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

PREFIX = ".spoold-"

KEPT = "kept"  # a whole script, whose name was written again. The other kinds are rejected.
REPLACED = "replaced"  # a whole script, over which another drop was renamed
MIXED = "mixed"  # what two writers wrote at once
TAIL = "tail"  # what was appended to a script after that had been taken
LOST = "lost"  # an empty file, which stands for a script that could not be kept
LAPSE = "lapse"  # an empty file, which stands for whatever was lost while no guard was looking

TAIL_WITHIN = 60.0  # an append counts as a tail for this long after its name was taken

_KINDS = "|".join((KEPT, REPLACED, MIXED, TAIL, LOST, LAPSE))
_COPY = re.compile(rf"(?s){re.escape(PREFIX)}({_KINDS})-([0-9]{{1,19}})-(.+)")
_DRAFT = f"{PREFIX}draft"
LONGEST_NAME = 255
_LARGEST = 64 << 20  # of a script; importing that limit would double the size of the guard


class Copy(NamedTuple):
    kind: str
    made_at: int  # in nanoseconds
    name: str  # under which it was dropped


class Snapshot(NamedTuple):
    """A file as it was at one moment."""

    content: bytes  # all of it, unless the file is larger than was asked for
    status: os.stat_result
    made_at: int


def snapshot(fd: int, most: int = _LARGEST) -> Snapshot:
    status = os.fstat(fd)
    return Snapshot(os.pread(fd, min(status.st_size, most), 0), status, time.time_ns())


def text_of(spool: int, file_name: str) -> bytes:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(file_name, flags, dir_fd=spool), "rb") as file:
        return file.read(_LARGEST)
    return b""


def parse(file_name: str) -> Copy | None:
    found = _COPY.fullmatch(file_name)
    return found and Copy(found[1], int(found[2]), found[3])


def new_name(kind: str, name: str, made_at: int = 0) -> str:
    """Return a file name for a copy. A name that leaves no room loses its beginning."""
    head = f"{PREFIX}{kind}-{made_at or time.time_ns()}-"
    return head + os.fsdecode(os.fsencode(name)[len(head) - LONGEST_NAME :])


def keep(spool: int, kind: str, name: str, old: Snapshot, draft: str = _DRAFT) -> None:
    """Save a copy with the owner and mode of the original, or else record the loss."""
    if not old.status.st_size:
        return
    if len(old.content) < old.status.st_size:
        record_loss(spool, name)
        return
    remove_draft(spool, draft)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o600, dir_fd=spool), "wb") as file:
            file.write(old.content)
            if not os.geteuid():
                os.fchown(file.fileno(), old.status.st_uid, old.status.st_gid)
            os.fchmod(file.fileno(), old.status.st_mode & 0o777)
        os.rename(draft, new_name(kind, name, old.made_at), src_dir_fd=spool, dst_dir_fd=spool)
    except OSError:
        remove_draft(spool, draft)
        record_loss(spool, name)


def remove_draft(spool: int, draft: str = _DRAFT) -> None:
    with suppress(OSError):
        os.unlink(draft, dir_fd=spool)


def set_aside(spool: int, kind: str, name: str) -> None:
    """Rename a file that must not run, so that the daemon rejects it."""
    with suppress(OSError):
        os.rename(name, new_name(kind, name), src_dir_fd=spool, dst_dir_fd=spool)


def record_loss(spool: int, name: str, kind: str = LOST) -> None:
    with suppress(OSError):
        os.mknod(new_name(kind, name), 0o600, dir_fd=spool)


def record_lapse(spool: int) -> None:
    record_loss(spool, "lost-scripts", LAPSE)
