"""Following the names in the spools through inotify, and keeping a script that loses its own."""

import os
import select
import stat
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from spoold.guard import copies, kernel
from spoold.guard.copies import Snapshot
from spoold.guard.files import File, GuardedSpool
from spoold.model.names import why_left_alone
from spoold.system import inotify, leases

ARRIVED = inotify.CREATE | inotify.MOVED_TO
LEFT = inotify.DELETE | inotify.MOVED_FROM
_OF_A_SPOOL = ARRIVED | LEFT | inotify.MODIFY | inotify.CLOSE_WRITE | inotify.EXCL_UNLINK
BACK_WITHIN = 0.25  # from the removal of a name to its return, as by install and tar
_COUNTED_WITHIN = 0.02  # an event and its signal are not queued at quite the same time
_LARGEST_IN_MEMORY = 1 << 20
_UNKNOWN_COOKIE = -1
_PIECE = 1000  # files are examined at a time


class Displaced(NamedTuple):
    """A script whose name was given to another file, and that is yet to be kept."""

    file: File
    name: str
    kind: str  # of the copy to make
    at: int  # in nanoseconds; it gives the copy its place in the order of drops
    deadline: float  # for an open to show us the file, if we were too late to find it by name


class Names:
    """Holds a `File` for each name in the spools, and a descriptor of the newest files.

    The server calls `catch_up` before it handles an open or a close, and `finish` when none waits.
    After both, each drop that was displaced and has no writer is kept, or is recorded as lost.
    """

    def __init__(self, most_descriptors: int, ignore: Callable[[int], None] | None = None) -> None:
        """`ignore` is given a descriptor of each thing that is no regular file."""
        self.inotify = inotify.Inotify()
        self.by_inode: dict[tuple[int, int], File] = {}
        self.displaced: list[Displaced] = []
        self.lacking_descriptor: set[File] = set()  # drops, when there is none to spare
        self.is_standing_by = False  # while the previous guard is still at work, we save nothing
        self._saved_by_previous: list[tuple[GuardedSpool, str, str]] = []  # a drop, and its copy
        self._most_descriptors = most_descriptors
        self._ignore = ignore
        self._has_events = select.poll()
        self._has_events.register(self.inotify.fd, select.POLLIN)
        self._merges = kernel.MergeCounts()
        self._spools: dict[int, GuardedSpool] = {}  # by watch
        self._with_descriptor: OrderedDict[File, None] = OrderedDict()  # oldest first
        self._unexamined: dict[File, None] = {}
        # Files that have just left a name, with deadlines, by the rename's cookie or else the name.
        self._departed: OrderedDict[int | tuple[GuardedSpool, str], tuple[File, float]] = (
            OrderedDict()
        )
        self._nameless: OrderedDict[File, float] = OrderedDict()  # with when to forget each
        self._moved_in: dict[GuardedSpool, tuple[set[str], float]] = {}  # names, and when to count

    @property
    def pause(self) -> float | None:
        """Return how long the server may sleep if no event comes. None is without limit."""
        if self._unexamined and not self.is_standing_by:
            return 0
        has_work = self.displaced or self._departed or self._nameless or self._moved_in
        return _COUNTED_WITHIN if has_work else None

    @property
    def is_safe(self) -> bool:
        """Tell whether each script that has lost its name so far is kept, or recorded as lost."""
        may_come_back = any(isinstance(key, tuple) for key in self._departed)
        return not (self.displaced or self._moved_in or may_come_back)

    def add(self, directory: int, bypass: int | None) -> GuardedSpool:
        watch = self.inotify.add(kernel.path_of(directory), _OF_A_SPOOL)
        spool = self._spools[watch] = GuardedSpool(directory, bypass, self._merges)
        try:
            self._list(spool)
        except OSError:
            self.remove(spool)
            raise
        self.catch_up()
        return spool

    def remove(self, spool: GuardedSpool) -> None:
        if spool in self._moved_in:
            self._report_merged_arrivals(spool, self._moved_in.pop(spool)[0])
        (watch,) = [watch for watch, each in self._spools.items() if each is spool]
        self.inotify.remove(watch)
        del self._spools[watch]
        self._moved_in.pop(spool, None)
        for fd in {spool.arrivals, spool.modifications} - {-1}:
            os.close(fd)
        self.abandon([each for each in self.displaced if each.file.spool is spool])
        for file in [*spool.files.values(), *self._nameless]:
            if file.spool is spool:
                self._forget(file)

    def take_over(self) -> None:
        """Begin to save, now that the previous guard has gone. Leave out what that has saved.

        Its copies are told by their text, since it may have saved other versions of a name too.
        A file that we were too late for has no text, and nor has the record of a loss.
        """
        self.catch_up()
        saved = Counter(
            (spool, name, copies.text_of(spool.fd, file_name))
            for spool, name, file_name in self._saved_by_previous
        )
        self.is_standing_by, self._saved_by_previous = False, []
        for each in list(self.displaced):
            if saved[key := (each.file.spool, each.name, each.file.text())]:
                saved[key] -= 1
                self.displaced.remove(each)
                each.file.is_accounted_for = not each.file.has_name

    def abandon(self, displaced: list[Displaced]) -> None:
        for each in displaced:
            copies.record_loss(each.file.spool.fd, each.name)
            self.displaced.remove(each)

    def find(self, fd: int) -> File | None:
        """Return the file that an open is for, even if it has lost its name before we looked."""
        status = os.fstat(fd)
        if (inode := (status.st_dev, status.st_ino)) in self.by_inode:
            return self.by_inode[inode]
        name = os.path.basename(os.readlink(kernel.path_of(fd)))
        for spool in self._spools.values():
            if file := spool.files.get(name):
                self._unexamined[file] = None
        self.catch_up()
        if inode in self.by_inode or os.fstat(fd).st_nlink:
            return self.by_inode.get(inode)
        return self._adopt_orphan(fd, status)

    def catch_up(self) -> None:
        """Learn what has happened, and get hold of new files."""
        self._read_events()
        if not self._unexamined:
            return
        count = min(len(self._unexamined), _PIECE, max(self._most_descriptors // 4, 1))
        files = [self._unexamined.popitem()[0] for _ in range(count)]
        events_before = {file: file.events for file in files}
        opened_by_name = {file for file in files if file.fd is None}
        supplanted = {file for file in files if file.is_supplanted()}
        snapshots = {file: self._look_at(file) for file in files}
        for spool in {file.spool for file in opened_by_name | supplanted}:
            kernel.await_events(spool.fd)
        self._read_events()
        for file, snapshot in snapshots.items():
            if file.events != events_before[file]:
                if file in opened_by_name:  # the name may have led to another file by then
                    self._close(file)
                if file.has_name:
                    self._unexamined[file] = None
                continue
            if file in supplanted:  # by a rename whose event was merged with that of its own
                self._merges.counts[file.spool.arrivals] -= 1
                self._arrive(file.spool, file.name, _UNKNOWN_COOKIE)
                continue
            if file in opened_by_name and file.fd is not None:
                self._identify(file, file.fd)
            if snapshot and file.writes and self.is_standing_by:
                self._unexamined[file] = None
            elif snapshot:
                file.account_for_writes(snapshot, self._merges.counts[file.spool.modifications])
        self._close_oldest()

    def finish(self) -> None:
        """Keep the scripts that were displaced, and forget the files that are gone."""
        if self.is_standing_by:
            return
        now = time.monotonic()
        self.displaced = [each for each in self.displaced if not self._save(each, now)]
        for spool in [spool for spool, (_, due) in self._moved_in.items() if due < now]:
            self._report_merged_arrivals(spool, self._moved_in.pop(spool)[0])
        while self._departed and next(iter(self._departed.values()))[1] < now:
            self._departed.popitem(last=False)
        while self._nameless and next(iter(self._nameless.values())) < now:
            file, _ = self._nameless.popitem(last=False)
            is_awaited = any(each.file is file for each in self.displaced)
            if is_awaited or (file.writers and file.has_writer()):
                self._nameless[file] = now + BACK_WITHIN
            else:
                self._forget(file)
        room = max(self._most_descriptors - len(self._with_descriptor), 0)
        for _ in range(min(room, len(self.lacking_descriptor))):
            self._unexamined[self.lacking_descriptor.pop()] = None

    def _read_events(self) -> None:
        if not self._has_events.poll(0):
            return
        counts = self._merges.counts
        self._merges.update()  # first, so that no count is too high
        for watch, mask, cookie, name in self.inotify.read():
            if mask & inotify.Q_OVERFLOW:
                for each in self._spools.values():
                    copies.record_lapse(each.fd)
                    self._list(each)
            if not (spool := self._spools.get(watch)):
                continue
            if mask & (ARRIVED | inotify.MODIFY):
                counts[spool.arrivals if mask & ARRIVED else spool.modifications] -= 1
            if name.startswith(copies.PREFIX):
                if self.is_standing_by and mask & ARRIVED and (copy := copies.parse(name)):
                    self._note_saved(spool, copy.name, name)
            elif mask & ARRIVED:
                self._arrive(spool, name, cookie)
            elif not (file := spool.files.get(name)):
                continue
            elif mask & LEFT:
                self._leave(file, cookie)
            else:
                self._note_write(file, mask)

    def _list(self, spool: GuardedSpool) -> None:
        """Start afresh from what a directory holds."""
        for file in spool.files.values():
            self._forget(file)
        self._merges.update()
        self._merges.counts[spool.arrivals] = 0
        spool.files = {}
        with os.scandir(spool.fd) as entries:
            for entry in entries:
                if not entry.name.startswith(copies.PREFIX):
                    file = spool.files[entry.name] = File(spool, entry.name)
                    file.predates_guard = True
                    if file.is_drop or not entry.is_file(follow_symlinks=False):
                        self._unexamined[file] = None

    def _note_saved(self, spool: GuardedSpool, name: str, file_name: str) -> None:
        """Note what the previous guard has just saved, so as not to save it again."""
        self._saved_by_previous.append((spool, name, file_name))
        displaced = {each.name for each in self.displaced if each.file.spool is spool}
        if name not in displaced and (file := spool.files.get(name)) and file.writes:
            file.previous, file.writes = None, file.writes - 1

    def _note_write(self, file: File, mask: int) -> None:
        if mask & inotify.MODIFY:
            if not file.modifications:
                key = file.spool.modifications
                file.merged_before = self._merges.before.get(key, self._merges.counts[key])
            file.modifications += 1
            if file.canary and file.canary.is_dead():
                file.keep_previous()
        if not file.spool.holds_opens:
            file.events += 1
            if mask & inotify.CLOSE_WRITE:
                file.writes += file.is_open
                self._unexamined[file] = None
            file.is_open = bool(mask & inotify.MODIFY)

    def _leave(self, file: File, cookie: int) -> None:
        """Note that a file was removed or, if it has a cookie, renamed, as when it is taken."""
        del file.spool.files[file.name]
        self._note_nameless(file)
        key = cookie or (file.spool, file.name)
        self._departed[key] = file, self._nameless[file]
        self._departed.move_to_end(key)
        if cookie and file.is_drop:
            taken, now = file.spool.taken, time.monotonic()
            taken[file.name] = now
            taken.move_to_end(file.name)
            while next(iter(taken.values())) < now - copies.TAIL_WITHIN:
                taken.popitem(last=False)

    def _arrive(self, spool: GuardedSpool, name: str, cookie: int) -> None:
        """Note a name's new file, which was made there or, if it has a cookie, renamed."""
        kind = copies.KEPT
        if cookie in self._departed:
            file, deadline = self._departed.pop(cookie)
            self._nameless.pop(file, None)
            file.spool.taken.pop(file.name, None)
            was_drop, file.is_drop = file.is_drop, not why_left_alone(name)
            if was_drop and not file.is_drop:  # as good as removed, as by `cp --backup`
                self._departed[file.spool, file.name] = file, deadline
            elif was_drop and file.spool is spool:  # this is also how `sed -i` saves an edit
                kind = copies.REPLACED
            elif not was_drop:  # how a draft was written does not count
                file.previous, file.writes, file.modifications = None, 1, 0
            file.spool, file.name, file.predates_guard = spool, name, False
        else:
            file = File(spool, name)
            file.writes = 1 if cookie else 0
        if cookie:
            due = time.monotonic() + _COUNTED_WITHIN
            self._moved_in.setdefault(spool, (set(), due))[0].add(name)
        old = spool.files.get(name)
        spool.files[name] = file
        self._unexamined[file] = None
        if old:
            self._note_nameless(old)
        if not (old and cookie):  # only a rename replaces a file; else the old one left first
            old = self._departed.pop((spool, name), (None, 0))[0]
        still_runs = old is file or (old and old.has_name and old.is_drop)
        if old and file.is_drop and not still_runs:
            deadline = time.monotonic() + BACK_WITHIN
            self.displaced.append(Displaced(old, name, kind, time.time_ns(), deadline))

    def _note_nameless(self, file: File) -> None:
        file.events += 1
        self.lacking_descriptor.discard(file)
        self._unexamined.pop(file, None)
        self._nameless[file] = time.monotonic() + BACK_WITHIN

    def _look_at(self, file: File) -> Snapshot | None:
        """Get hold of a file. Where opens are not held, also read it unless it is open."""
        with suppress(OSError):
            if file.fd is None:
                file.fd = os.open(file.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=file.spool.fd)
                self._with_descriptor[file] = None
            needs_reading = file.is_drop and not file.spool.holds_opens and not file.is_open
            if needs_reading and stat.S_ISREG(os.fstat(file.fd).st_mode):
                # A first write can be read before its event comes, and pass for an earlier script.
                is_new = not (file.writes or file.previous or file.predates_guard)
                with file.opened() as fd:
                    if not (is_new and leases.has_writer(fd)):
                        return copies.snapshot(fd, _LARGEST_IN_MEMORY)
        return None

    def _identify(self, file: File, fd: int) -> None:
        self.lacking_descriptor.discard(file)
        with suppress(OSError):
            status = os.fstat(fd)
            file.inode = status.st_dev, status.st_ino
            self.by_inode[file.inode] = file
            file.is_accounted_for = not stat.S_ISREG(status.st_mode)
            if file.is_accounted_for and self._ignore:  # to open a FIFO, the kernel would wait
                self._ignore(fd)

    def _adopt_orphan(self, fd: int, status: os.stat_result) -> File | None:
        """Match the open of a deleted file with a name whose file we were too late to find."""
        directory, name = os.path.split(os.readlink(kernel.path_of(fd)).removesuffix(" (deleted)"))
        for spool in self._spools.values():
            is_there = os.readlink(kernel.path_of(spool.directory)) == directory
            # A path can be forged in a mount namespace, but an owner cannot.
            if not is_there or status.st_uid not in (0, os.fstat(spool.fd).st_uid):
                continue
            kernel.await_events(spool.fd)
            self._read_events()
            for file in self._nameless:
                was_missed = not file.inode and not file.is_accounted_for
                if was_missed and file.spool is spool and file.name == name:
                    file.fd, file.is_orphan, self._with_descriptor[file] = os.dup(fd), True, None
                    self._identify(file, fd)
                    return file
            if not why_left_alone(name) and leases.has_writer(fd):
                copies.record_loss(spool.fd, name)
        return None

    def _save(self, displaced: Displaced, now: float) -> bool:
        """Keep a displaced script or record its loss. Return False if it is too early for that."""
        file, name, kind, at, deadline = displaced
        if file.is_accounted_for or (file.predates_guard and not file.inode):
            return True
        if not file.inode and file.spool.holds_opens and now < deadline:
            return False
        previous_is_current = not (file.spool.holds_opens or file.writes or file.is_open)
        last = file.previous if previous_is_current else None
        if file.fd is not None:
            with suppress(OSError), file.opened() as fd:
                if leases.has_writer(fd):
                    return False
                last = copies.snapshot(fd)
        if last and not file.spool.holds_opens:
            file.account_for_writes(last, self._merges.counts[file.spool.modifications])
        elif last and file.is_overwritten(last):
            file.keep_previous()
        if last:
            copies.keep(file.spool.fd, kind, name, last._replace(made_at=at))
        else:
            copies.record_loss(file.spool.fd, name)
        file.is_accounted_for = not file.has_name
        file.previous = file.canary = None
        return True

    def _report_merged_arrivals(self, spool: GuardedSpool, names: set[str]) -> None:
        """Record a loss for each file that was moved in over another within one event."""
        self._merges.update()
        counts = self._merges.counts
        if (before := counts[spool.arrivals]) <= 0:
            return
        kernel.await_events(spool.fd)  # a rename may have sent its signal, and not yet its event
        self._read_events()
        merged = max(min(before, counts[spool.arrivals]), 0)
        counts[spool.arrivals] -= merged
        names |= self._moved_in.get(spool, (set(), 0))[0]  # the count may cover those just read
        scripts = sorted(name for name in names if not why_left_alone(name))
        for _ in range(merged if scripts else 0):
            copies.record_loss(spool.fd, " or ".join(scripts[:3]))

    def _close_oldest(self) -> None:
        """Hold no more descriptors than we may."""
        while len(self._with_descriptor) > self._most_descriptors:
            oldest = next(iter(self._with_descriptor))
            self._close(oldest)
            if oldest.is_drop and oldest.has_name:
                self.lacking_descriptor.add(oldest)

    def _close(self, file: File) -> None:
        if file.fd is not None:
            os.close(file.fd)
            file.fd = None
            del self._with_descriptor[file]

    def _forget(self, file: File) -> None:
        self._note_nameless(file)
        del self._nameless[file]
        self._close(file)
        if file.inode and self.by_inode.get(file.inode) is file:
            del self.by_inode[file.inode]
        file.inode = None
