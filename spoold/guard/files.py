"""What the guard knows of a spool and of each file, and when a write has replaced a script."""

import fcntl
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spoold.guard import copies, kernel
from spoold.guard.copies import Snapshot
from spoold.model.names import why_left_alone


class Spool:
    """A directory whose names are followed. Where opens are held, `fd` is the bypass."""

    def __init__(self, directory: int, bypass: int | None, tallies: kernel.Tallies) -> None:
        self._directory = directory
        self.fd = bypass or directory
        self.holds_opens = bool(bypass)
        self.arrivals = tallies.add(directory, fcntl.DN_CREATE)
        self.modifications = -1 if bypass else tallies.add(directory, fcntl.DN_MODIFY)
        self.files: dict[str, File] = {}
        self.taken: OrderedDict[str, float] = OrderedDict()  # when names were last moved out

    @property
    def path(self) -> str:
        return os.readlink(kernel.path_of(self._directory))


class File:
    """One file, from its arrival until shortly after it has lost its name."""

    inode: tuple[int, int] | None = None  # known once it has been looked at
    fd: int | None = None  # an O_PATH, which keeps it within reach when it loses its name
    is_orphan = False  # it had no name when it was first seen, so `fd` is that of an event
    is_settled = False  # it was kept or reported, or is not worth that
    is_listed = False  # it was there before the guard
    events = 0  # a look at it counts only if this has not changed meanwhile

    earlier: Snapshot | None = None  # the script that the latest writers may have overwritten
    modifications = 0  # since then: each write, truncation and change of its time

    # Where opens are not held, it is read after each close.
    is_open = False  # it was modified, and has not been closed since
    writes = 0  # the closes, since `earlier`, that followed a modification
    merged_before = 0  # the spool's tally of merged modifications, before those writes

    # Where they are held, it is read before each open.
    was_empty: bool | None = None  # at the first open
    is_tail = False  # it was made by appending to a name that had just been taken
    canary: kernel.Canary | None = None
    watch = 0
    readers: tuple[int, ...] = ()  # the threads that have it open, and surely not for writing
    writers: tuple[int, ...] = ()  # the other threads that have it open
    opened_at = 0.0  # by the first of those
    closes = 0  # since then, by those that did open it for writing
    shared: Snapshot | None = None  # what it held when the second was let in

    def __init__(self, spool: Spool, name: str) -> None:
        self.spool = spool
        self.name = name
        self.is_drop = not why_left_alone(name)

    @property
    def has_name(self) -> bool:
        return self.spool.files.get(self.name) is self

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Open it for reading, in a way that raises no event: the guard would wait for itself."""
        assert self.fd is not None
        flags = os.O_RDONLY | os.O_NONBLOCK
        fd = os.dup(self.fd) if self.is_orphan else os.open(kernel.path_of(self.fd), flags)
        try:
            yield fd
        finally:
            with suppress(OSError):
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            os.close(fd)

    def keep_earlier(self) -> None:
        if self.earlier:
            copies.keep(self.spool.fd, copies.KEPT, self.name, self.earlier)
        self.earlier = self.canary = None

    def is_overwritten(self, now: Snapshot) -> bool:
        """Tell whether the writes since `earlier` made a new script, and did not just extend it."""
        assert self.earlier
        if self.canary and self.canary.is_dead():
            return True
        if not now.content.startswith(self.earlier.content):
            return True
        # The same bytes were written again, as by scp. One modification alone is a `touch -m`.
        return now.status.st_size <= self.earlier.status.st_size and self.modifications > 1

    def account_for_writes(self, now: Snapshot, merged: int) -> None:
        """Where opens are not held, keep what the last writes replaced, and record what is lost."""
        if self.writes and self.is_drop:
            self.modifications += max(merged - self.merged_before, 0)
            # If it was never read, a truncation shows only as one modification too many.
            if self.is_overwritten(now) if self.earlier else self.modifications > self.writes:
                self.keep_earlier()
                for _ in range(self.writes - 1):
                    copies.record_loss(self.spool.fd, self.name)
        self.earlier, self.writes, self.modifications = now, 0, 0
