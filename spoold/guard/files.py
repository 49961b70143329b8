"""What the guard knows of a spool and of each file, and when a write has replaced a script."""

import fcntl
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spoold.guard import copies, kernel
from spoold.guard.copies import Snapshot
from spoold.model.names import why_left_alone
from spoold.system import leases


class GuardedSpool:
    """A guarded directory, with a `File` for each name in it. `Names` keeps it up to date.

    Where opens are held, `fd` is the bypass, so that the guard never waits for its own opens.
    """

    def __init__(self, directory: int, bypass: int | None, merges: kernel.MergeCounts) -> None:
        self.directory = directory
        self.fd = bypass or directory
        self.holds_opens = bool(bypass)
        # The keys of its two counts of merged events.
        self.arrivals = merges.add(directory, fcntl.DN_CREATE)
        self.modifications = -1 if bypass else merges.add(directory, fcntl.DN_MODIFY)
        self.files: dict[str, File] = {}
        self.taken: OrderedDict[str, float] = OrderedDict()  # when names were last moved out


class File:
    """One file, from its arrival until shortly after it has lost its name.

    `Names` and `Opens` update it. `previous` may be the only copy of a script, so it is dropped
    only once it has been kept, or the writes since have proved to be appends.
    """

    inode: tuple[int, int] | None = None  # known once it has been looked at
    fd: int | None = None  # opened with O_PATH; it keeps the file readable after its name is gone
    is_orphan = False  # it had no name when it was first seen, so `fd` is that of an event
    is_accounted_for = False  # it was kept or reported, or is no regular file
    predates_guard = False
    events = 0  # how many it has had; what was read of it is stale if this rose meanwhile

    previous: Snapshot | None = None  # the script that the latest writers may have overwritten
    modifications = 0  # since then: each write, truncation and change of its time

    # Where opens are not held, it is read after each close.
    is_open = False  # it was modified, and has not been closed since
    writes = 0  # the closes, since `previous`, that followed a modification
    merged_before = 0  # the spool's count of merged modifications, before those writes

    # Where they are held, it is read before each open.
    began_empty: bool | None = None  # at the first open
    is_tail = False  # it was made by appending to a name that had just been taken
    canary: kernel.Canary | None = None
    watch = 0  # its own in inotify, while it is being rewritten
    opened_at = 0.0  # when the first of the writers was admitted
    closes = 0  # since then, of descriptors that were open for writing
    at_overlap: Snapshot | None = None  # what it held when a second writer was admitted

    def __init__(self, spool: GuardedSpool, name: str) -> None:
        self.spool = spool
        self.name = name
        self.is_drop = not why_left_alone(name)
        self.readers: list[int] = []  # the threads that have it open, and surely not for writing
        self.writers: list[int] = []  # the other threads that have it open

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

    def is_supplanted(self) -> bool:
        """Tell whether its name leads to another file than the one that we hold."""
        if self.fd is not None and self.has_name:
            with suppress(OSError):
                named = os.lstat(self.name, dir_fd=self.spool.fd)
                return not os.path.samestat(named, os.fstat(self.fd))
        return False

    def text(self) -> bytes:
        """Return what it holds, or nothing if that cannot be read."""
        if self.fd is not None and not self.is_accounted_for:
            with suppress(OSError), self.opened() as fd:
                return copies.snapshot(fd).content
        return b""

    def has_writer(self) -> bool:
        if self.fd is not None:
            with suppress(OSError), self.opened() as fd:
                return leases.has_writer(fd)
        return False

    def keep_previous(self) -> None:
        if self.previous:
            copies.keep(self.spool.fd, copies.KEPT, self.name, self.previous)
        self.previous = self.canary = None

    def is_overwritten(self, now: Snapshot) -> bool:
        """Tell whether the writes since `previous` made a new script, rather than extend it."""
        if not self.previous:
            return False
        if self.canary and self.canary.is_dead():
            return True
        if not now.content.startswith(self.previous.content):
            return True
        # The same bytes were written again, as by scp. One modification alone is a `touch -m`.
        return now.status.st_size <= self.previous.status.st_size and self.modifications > 1

    def account_for_writes(self, now: Snapshot, merged: int) -> None:
        """Where opens are not held, keep what the last writes replaced, and record what is lost."""
        if self.writes and self.is_drop:
            self.modifications += max(merged - self.merged_before, 0)
            # If it was never read, a truncation shows only as one modification too many.
            was_truncated = not self.previous and self.modifications > self.writes
            if was_truncated or self.is_overwritten(now):
                self.keep_previous()
                for _ in range(self.writes - 1):
                    copies.record_loss(self.spool.fd, self.name)
        self.previous, self.writes, self.modifications = now, 0, 0
