"""Following each file in the spools through inotify, to tell when a finished script is displaced.

A script is lost in one of two ways.

- Its name is given to another file, as by mv, rsync, install and `cp -b`. The guard holds a
  descriptor of every file, and so can still read the old one.
- It is overwritten in place, as by cp. With fanotify the writer's open waits while the guard copies
  the file; see opens.py. Without, the guard reads each file once it is closed, and may be too late.
"""

import fcntl
import os
import stat
import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from spoold.intake.guard import copies, kernel
from spoold.intake.guard.keeper import Snapshot
from spoold.intake.guard.merged import MergeTallies
from spoold.intake.guard.tracked import GuardedSpool, Tracked
from spoold.model.names import why_left_alone
from spoold.process import inotify

_ARRIVED = inotify.CREATE | inotify.MOVED_TO
_LEFT = inotify.DELETE | inotify.MOVED_FROM
_OF_A_SPOOL = _ARRIVED | _LEFT | inotify.MODIFY | inotify.CLOSE_WRITE | inotify.EXCL_UNLINK
_REMEMBERED = 10_000  # names that were taken
_REPLACED_WITHIN = 0.25  # from the removal of a name to its creation, as by install and tar
_COUNTED_WITHIN = 0.02  # an event and its signal are not queued at quite the same time
_LAST_WRITER_WITHIN = 30.0  # for a file that lost its name while it was being written
_DESCRIPTORS_OF_A_SPOOL = 4
_PIECE = 1000


class Departure(NamedTuple):
    """When a name was taken out of its spool, and the session that had written it."""

    time: float
    session: int


class Tracker:
    """Keeps a `Tracked` for each file, up to date with the events so far."""

    def __init__(self, events: inotify.Inotify, most_files: int) -> None:
        self.has_moved_in = False  # whether the last events brought a file without an open
        self.tails: set[Tracked] = set()
        self.taken: OrderedDict[tuple[GuardedSpool, str], Departure] = OrderedDict()
        self._inotify = events
        self._room = most_files  # how many more descriptors it may hold
        self._tallies = MergeTallies()
        self._spools: dict[int, GuardedSpool] = {}  # by watch
        self._watched: dict[int, Tracked] = {}  # likewise
        self._by_inode: dict[tuple[int, int], Tracked] = {}
        self._unexamined: set[Tracked] = set()
        # Files just found by listing: the events of their own making may be yet to be read.
        self._listed: set[Tracked] = set()
        # Files that were renamed, by the cookie; and files that were removed, by spool and name.
        self._nameless: OrderedDict[int | tuple[GuardedSpool, str], Tracked] = OrderedDict()
        self._replaced: list[Tracked] = []
        # The names that were moved in, and when to see whether any of them came more than once.
        self._moved_in: dict[GuardedSpool, tuple[set[str], float]] = {}

    @property
    def is_behind(self) -> bool:
        return bool(self._unexamined)

    @property
    def has_work(self) -> bool:
        """Tell whether time alone will give `catch_up` something to do."""
        return bool(self._replaced or self._nameless or self._moved_in)

    def add(self, fd: int, holds_opens: bool) -> int:
        """Follow a directory, and return its watch."""
        watch = self._inotify.add(kernel.path_of(fd), _OF_A_SPOOL)
        arrivals = self._tallies.add(fd, fcntl.DN_CREATE)
        modifications = None if holds_opens else self._tallies.add(fd, fcntl.DN_MODIFY)
        self._spools[watch] = GuardedSpool(fd, arrivals, modifications)
        self._room -= _DESCRIPTORS_OF_A_SPOOL
        self._list(self._spools[watch])
        self.catch_up()
        return watch

    def remove(self, watch: int) -> None:
        self._inotify.remove(watch)
        spool = self._spools.pop(watch)
        self._room += _DESCRIPTORS_OF_A_SPOOL
        self._moved_in.pop(spool, None)
        for tally in filter(None, (spool.arrivals, spool.modifications)):
            self._tallies.remove(tally)
        for file in [*spool.files.values(), *self._replaced, *self._nameless.values()]:
            if file.spool is spool:
                self._forget(file)
        self._replaced = [file for file in self._replaced if file.spool is not spool]

    def find(self, status: os.stat_result) -> Tracked | None:
        return self._by_inode.get((status.st_dev, status.st_ino))

    def watch_closes(self, file: Tracked) -> None:
        """See to it that the close of the writer who comes next is heard of, even after a claim."""
        if file.fd is not None and not file.watch and not file.writers:
            with suppress(OSError):
                file.watch = self._inotify.add(kernel.path_of(file.fd), inotify.CLOSE_WRITE)
                self._watched[file.watch] = file

    def catch_up(self) -> bool:
        """Learn what has happened and save what it has displaced. Tell whether anything had."""
        self.has_moved_in = False
        self._tallies.count()
        had_events = self._read_events()
        if self._unexamined:
            self._examine()
        now = time.monotonic()
        replaced, self._replaced = self._replaced, []
        for file in replaced:
            if file.rescue(can_wait=now < file.deadline):
                self._forget(file)
            else:
                self._replaced.append(file)
        for spool in [spool for spool, (_, due) in self._moved_in.items() if due < now]:
            self._report_merged_arrivals(spool, self._moved_in.pop(spool)[0])
        while self._nameless and next(iter(self._nameless.values())).deadline < now:
            key, file = self._nameless.popitem(last=False)
            if any(map(kernel.is_alive, filter(None, file.writers))):  # others may wait for it
                self._nameless[key], file.deadline = file, now + _REPLACED_WITHIN
            else:
                self._forget(file)
        return had_events

    def _read_events(self) -> bool:
        mask = 0
        for watch, mask, cookie, name in self._inotify.read():
            if spool := self._spools.get(watch):
                if mask & _ARRIVED:
                    spool.arrivals.merged -= 1
                elif mask & inotify.MODIFY and spool.modifications:
                    spool.modifications.merged -= 1
                if not name.startswith(copies.PREFIX):
                    self._apply(spool, mask, cookie, name)
            elif file := self._watched.get(watch):
                file.writers = file.writers[:-1]
            elif mask & inotify.Q_OVERFLOW:
                self._tallies.reset()
                for spool in self._spools.values():
                    self._list(spool)
        return bool(mask)

    def _apply(self, spool: GuardedSpool, mask: int, cookie: int, name: str) -> None:
        if mask & _ARRIVED:
            self._arrive(spool, name, cookie)
        elif file := spool.files.get(name):
            file.events += 1
            if mask & inotify.MODIFY:
                if file in self._listed:  # the write that the listing counted is still under way
                    self._listed.remove(file)
                    file.writes = 0
                file.note_modification()
            elif mask & inotify.CLOSE_WRITE:
                self._close(file)
            else:
                self._leave(file, cookie)

    def _list(self, spool: GuardedSpool) -> None:
        """Start afresh from what a directory holds."""
        for file in spool.files.values():
            self._forget(file)
        names = [name for name in os.listdir(spool.fd) if not name.startswith(copies.PREFIX)]
        spool.files = {name: Tracked(spool, name) for name in names}
        for file in spool.files.values():
            file.writes = 1
        self._unexamined.update(spool.files.values())
        self._listed.update(spool.files.values())

    def _arrive(self, spool: GuardedSpool, name: str, cookie: int) -> None:
        """Note a name's new file, which was made there or, if it has a cookie, renamed."""
        if file := self._nameless.pop(cookie, None):
            self.taken.pop((file.spool, file.name), None)
            if file.spool is spool and name.endswith("~") and not why_left_alone(file.name):
                self._nameless[spool, file.name] = file  # as good as removed: `cp -b` is at work
                return
            if file.writes and why_left_alone(file.name):  # how a draft was written does not count
                file.writes, file.earlier = 1, None
            file.spool, file.name = spool, name
        else:
            file = Tracked(spool, name)
            file.is_unopened = not cookie
            if cookie:
                file.writes, self.has_moved_in = 1, True
                due = time.monotonic() + _COUNTED_WITHIN
                self._moved_in.setdefault(spool, (set(), due))[0].add(name)
        old = spool.files.get(name) or self._nameless.pop((spool, name), None)
        spool.files[name] = file
        if file.fd is None or file.writes:
            self._unexamined.add(file)
        if old:
            self._displace(old, file)

    def _displace(self, old: Tracked, new: Tracked) -> None:
        if old in self._listed or why_left_alone(old.name) or new.is_edit_of(old):
            if old.is_tail:
                new.is_tail = True
                self.tails.add(new)
            self._forget(old)
        else:
            old.events += 1
            old.deadline = time.monotonic() + _LAST_WRITER_WITHIN
            self._unexamined.discard(old)
            self._replaced.append(old)

    def _close(self, file: Tracked) -> None:
        if not file.watch:
            file.writers = file.writers[:-1]
        file.writes += file.is_modified
        file.is_modified = False
        if file.earlier or not file.spool.holds_opens:
            self._unexamined.add(file)

    def _leave(self, file: Tracked, cookie: int) -> None:
        """Note that a file was removed or, if it has a cookie, renamed, as when it is taken."""
        place = file.spool, file.name
        del file.spool.files[file.name]
        self._unexamined.discard(file)
        file.deadline = (now := time.monotonic()) + _REPLACED_WITHIN
        self._nameless[cookie or place] = file
        if cookie:
            self.taken[place] = Departure(now, file.session)
            self.taken.move_to_end(place)
            if len(self.taken) > _REMEMBERED:
                self.taken.popitem(last=False)

    def _examine(self) -> None:
        """Get hold of new files, and compare those that were written with what they held before.

        What is found counts only if the file has had no event by the time that it has been read.
        """
        files = [self._unexamined.pop() for _ in range(min(len(self._unexamined), _PIECE))]
        found = [(file, file.events, file.fd is None, self._look_at(file)) for file in files]
        listed = self._listed.copy()  # without those that an overflow now adds
        self._read_events()
        self._listed -= listed
        for file, events, is_first_look, snapshot in found:
            if file.events != events:
                if is_first_look:
                    self._release(file)
                if file.has_name:
                    self._unexamined.add(file)
            elif snapshot:
                file.account_for_writes(snapshot)

    def _look_at(self, file: Tracked) -> Snapshot | None:
        if file.fd is None and self._room > 0:
            try:
                file.fd = os.open(file.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=file.spool.fd)
                self._room -= 1
                status = os.fstat(file.fd)
            except OSError:
                return None
            if not stat.S_ISREG(status.st_mode):
                self._release(file)
                file.writes = 0
                return None
            file.inode = status.st_dev, status.st_ino
            self._by_inode[file.inode] = file
        needs_reading = file.earlier or not file.spool.holds_opens
        return file.read()[0] if needs_reading and file.writes and not file.is_modified else None

    def _report_merged_arrivals(self, spool: GuardedSpool, names: set[str]) -> None:
        """Record a loss for each file that was moved in over another within one event."""
        if spool.arrivals.merged <= 0:
            return
        # A rename may have sent its signal and not yet its event. Reading waits for it to end.
        with suppress(OSError), os.scandir(spool.fd) as entries:
            next(entries, None)
        self._read_events()
        scripts = sorted(name for name in names if not why_left_alone(name))
        while spool.arrivals.merged > 0:
            spool.arrivals.merged -= 1
            if scripts:
                spool.keeper.record_loss(" or ".join(scripts[:3]))

    def _forget(self, file: Tracked) -> None:
        file.events += 1
        self._unexamined.discard(file)
        self.tails.discard(file)
        self._release(file)

    def _release(self, file: Tracked) -> None:
        if file.fd is not None:
            os.close(file.fd)
            file.fd = None
            self._room += 1
        if self._watched.get(file.watch) is file:
            del self._watched[file.watch]
            self._inotify.remove(file.watch)
        if self._by_inode.get(file.inode) is file:
            del self._by_inode[file.inode]
