"""What the guard knows of one file in a spool, and how it saves the scripts that the file held."""

import os
import re

from spoold.intake import leases
from spoold.intake.guard import copies, keeper, kernel
from spoold.intake.guard.keeper import Keeper, Snapshot
from spoold.intake.guard.merged import MergeTally
from spoold.model.names import why_left_alone

_LARGEST_IN_MEMORY = 1 << 20
_EDITORS_DRAFT = re.compile(r"(sed|XX|d2utmp|.*\.gawk\.)\w{6}")  # sed -i, perl -i, dos2unix, awk


class GuardedSpool:
    """The files of one spool, by name, and the means to save them."""

    def __init__(self, fd: int, arrivals: MergeTally, modifications: MergeTally | None) -> None:
        """A spool whose opens are held needs no tally of modifications, and `fd` is its bypass."""
        self.fd = fd
        self.arrivals = arrivals
        self.modifications = modifications
        self.holds_opens = not modifications
        self.keeper = Keeper(fd)
        self.files: dict[str, Tracked] = {}


class Tracked:
    """A file in a spool. Most files change few of these defaults."""

    fd: int | None = None  # it names the file, and cannot read it
    inode = (0, 0)
    events = 0  # how many it has had
    is_modified = False  # since it was last closed
    writes = 0  # the finished ones since `earlier`
    earlier: Snapshot | None = None  # what it held before those writes
    merged_before = 0  # its spool's tally of modifications, before those writes
    deadline = 0.0  # for which it is remembered once it has no name

    # These are known only where opens are held.
    is_unopened = False
    is_tail = False
    watch = 0  # of its own, once it is opened again, since it may then be claimed while open
    author = 0  # the thread that last wrote it afresh
    session = 0  # of that thread
    writers: tuple[int, ...] = ()  # the threads that have it open for writing
    readers: tuple[int, ...] = ()  # the threads that have read it, and so may be editing it

    def __init__(self, spool: GuardedSpool, name: str) -> None:
        self.spool = spool
        self.name = self.first_name = name

    @property
    def has_name(self) -> bool:
        return self.spool.files.get(self.name) is self

    def is_edit_of(self, old: "Tracked") -> bool:
        """Tell whether this file is the old one as a tool such as `sed -i` has changed it."""
        is_draft = self.first_name != self.name and _EDITORS_DRAFT.fullmatch(self.first_name)
        return bool(is_draft) or self.author in old.readers

    def note_modification(self) -> None:
        if self.spool.modifications and not self.is_modified and not self.writes:
            self.merged_before = self.spool.modifications.before
        self.is_modified = True

    def read(self) -> tuple[Snapshot | None, bool]:
        """Return what it holds, if that can be read, and whether a writer has it open."""
        if self.fd is None:
            return None, False
        try:
            with open(kernel.reopen(self.fd, os.O_RDONLY), "rb", buffering=0) as file:
                is_open = leases.has_writer(file.fileno())  # if not, none can come while we read
                return keeper.snapshot(file.fileno()), is_open
        except OSError:
            return None, False

    def keep(self, old: Snapshot) -> None:
        is_tail = self.is_tail and not old.content.startswith(b"#!")
        self.spool.keeper.keep(copies.TAIL if is_tail else copies.KEPT, self.name, old)

    def account_for_writes(self, now: Snapshot) -> None:
        """Unless the last writes were appends, keep what they replaced, and record what is lost."""
        if self.writes and not why_left_alone(self.name) and not self._were_appends(now):
            if self.earlier:
                self.keep(self.earlier)
            for _ in range(self.writes - 1):
                self.spool.keeper.record_loss(self.name)
        self.writes, self.earlier = 0, None
        if not self.spool.holds_opens:
            self.earlier = now._replace(content=now.content[:_LARGEST_IN_MEMORY])

    def rescue(self, *, can_wait: bool) -> bool:
        """Save it, now that another file has its name. Return False while it is being written."""
        last, is_open = self.read()
        if is_open and (self.spool.holds_opens or self.is_modified):
            if can_wait:
                return False
            last = None
        successor = self.spool.files.get(self.name)
        if successor and successor.inode == self.inode and not self.is_unopened:
            last = None  # what we got hold of was already the next file
        if last:
            if not self.spool.holds_opens:
                self.account_for_writes(last)
            self.keep(last)
        elif self.writes or self.is_modified or self.fd is not None:
            self.spool.keeper.record_loss(self.name)
        return True

    def _were_appends(self, now: Snapshot) -> bool:
        if self.earlier:
            return now.grew_from(self.earlier)
        # None of them was seen. Each append would have added a line, and each truncation an event.
        tally = self.spool.modifications
        truncations = tally.merged - self.merged_before if tally else 0
        return len(now.content.splitlines()) >= self.writes > truncations + 1
