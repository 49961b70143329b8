"""Following each file in the spools, to tell when a finished script is about to be lost.

A script is lost in one of two ways.

- Its name is given to another file, as by mv, rsync and install. The guard holds a descriptor of
  every file, and so can still read the old one.
- It is overwritten in place, as by cp. With fanotify the writer's open waits while the guard copies
  the file. Without, the guard reads each file as soon as it is closed, and may come too late.
"""

import fcntl
import os
import re
import stat
import time
from collections import OrderedDict
from contextlib import suppress

from spoold.intake import leases
from spoold.intake.guard import copies, keeper, kernel
from spoold.intake.guard.keeper import Keeper, Snapshot
from spoold.intake.guard.kernel import Inotify
from spoold.intake.guard.merged import MergedEvents
from spoold.model.names import why_left_alone

# What is appended to a name this soon after it was taken is a tail; so is what the same session
# appends within a day.
TAIL_WITHIN, _TAIL_OF_SESSION_WITHIN = 60.0, 86400.0

_REMEMBERED = 10_000  # names that were taken
_REPLACED_WITHIN = 0.25  # from the removal of a name to its creation, as by install and tar
_COUNTED_WITHIN = 0.02  # an event and its signal are not queued at quite the same time
_LAST_WRITER_WITHIN = 30.0  # for a file that lost its name while it was being written
_LARGEST_IN_MEMORY = 1 << 20
_COPIERS = (b"cp", b"install", b"mv", b"tar")  # which never append, and so need no closer look
_EDITORS_DRAFT = re.compile(r"(sed|XX|d2utmp|.*\.gawk\.)\w{6}")  # sed -i, perl -i, dos2unix, awk
_UPLOADERS_DRAFT = re.compile(r"(?s)\..*|.*\.partial")  # rsync and rclone read the old file too


class GuardedSpool:
    def __init__(self, fd: int, keeper: Keeper, holds_opens: bool, merged: MergedEvents) -> None:
        self.fd = fd
        # The keys of its tallies. Where opens are held, writes need none.
        self.arrivals = merged.add(fd, fcntl.DN_CREATE)
        self.modifications = None if holds_opens else merged.add(fd, fcntl.DN_MODIFY)
        self.keeper = keeper
        self.holds_opens = holds_opens
        self.files: dict[str, Tracked] = {}
        self.merged_modifications = 0  # that tally, as it was before the latest events


class Tracked:
    """A file in a spool. Most files change few of these defaults."""

    fd: int | None = None  # it names the file, and cannot read it
    inode = (0, 0)
    events = 0  # how many it has had
    is_modified = False  # since it was last closed
    writes = 0  # the finished ones since `earlier`
    earlier: Snapshot | None = None  # what it held before those writes
    merged_before = 0  # its spool's tally of merged modifications, before those writes
    deadline = 0.0  # once it has no name
    # These are known only where opens are held.
    is_unopened = False
    is_tail = False
    watch = 0  # of its own, once it is opened again, since it may then be claimed while open
    author = 0  # the thread that last wrote it afresh
    session = 0
    writers: tuple[int, ...] = ()  # the threads that have it open for writing
    readers: tuple[int, ...] = ()  # the threads that have read it, and so may be editing it

    def __init__(self, spool: GuardedSpool, name: str) -> None:
        self.spool = spool
        self.name = self.first_name = name

    def is_edit_of(self, old: "Tracked") -> bool:
        """Tell whether this file is the old one as a tool such as `sed -i` has changed it."""
        if _EDITORS_DRAFT.fullmatch(self.first_name) and self.first_name != self.name:
            return True
        return self.author in old.readers and not _UPLOADERS_DRAFT.fullmatch(self.first_name)


class Tracker:
    def __init__(self, inotify: Inotify, most_files: int) -> None:
        self.has_arrivals = False  # whether the last events brought a file without an open
        self._inotify = inotify
        self._room = most_files
        self._merged = MergedEvents()
        self._written: set[GuardedSpool] = set()  # those whose tally the latest events changed
        # The names that were moved in, by spool, and when to see whether any came more than once.
        self._moved_in: dict[GuardedSpool, tuple[set[str], float]] = {}
        self._spools: dict[int, GuardedSpool] = {}  # by watch
        self._by_inode: dict[tuple[int, int], Tracked] = {}
        self._last_creator = -1, True  # a thread, and whether it may ever append
        self._watched: dict[int, Tracked] = {}
        self._tails: set[Tracked] = set()
        self._awaited: set[Tracked] = set()  # by an open that waits for another writer
        self._unexamined: set[Tracked] = set()
        # Those that were renamed, by the cookie; those that were removed, by spool and name.
        self._nameless: OrderedDict[int | tuple[GuardedSpool, str], Tracked] = OrderedDict()
        self._replaced: list[Tracked] = []
        self._taken: OrderedDict[tuple[int, str], tuple[float, int]] = OrderedDict()

    @property
    def is_behind(self) -> bool:
        return bool(self._unexamined)

    @property
    def has_work(self) -> bool:
        """Whether time alone will give `catch_up` something to do."""
        return bool(self._replaced or self._nameless or self._moved_in)

    def add(self, fd: int, holds_opens: bool) -> int:
        """Guard a directory, and return its watch. If opens are held there, `fd` is its bypass."""
        watch = self._inotify.add(fd)
        self._spools[watch] = GuardedSpool(fd, Keeper(fd), holds_opens, self._merged)
        self._room -= 4
        self._list(self._spools[watch])
        return watch

    def remove(self, watch: int) -> None:
        self._inotify.remove(watch)
        spool = self._spools.pop(watch)
        self._room += 4
        self._moved_in.pop(spool, None)
        for tally in filter(None, (spool.arrivals, spool.modifications)):
            self._merged.remove(tally)
        for file in [*spool.files.values(), *self._replaced]:
            if file.spool is spool:
                self._forget(file)
        self._replaced = [file for file in self._replaced if file.spool is not spool]

    def catch_up(self) -> bool:
        """Learn what has happened and save what it has displaced. Tell whether anything had."""
        self.has_arrivals = False
        # A writer that has ended has closed, though a failed open raises no event.
        ended = {each for file in self._awaited for each in file.writers if not _is_alive(each)}
        had_events = self._read_events()
        while self._awaited:
            file = self._awaited.pop()
            file.writers = tuple(each for each in file.writers if each not in ended)
        if self._unexamined:
            self._examine()
        now = time.monotonic()
        if self._replaced:
            self._replaced = [file for file in self._replaced if not self._rescue(file, now)]
        for spool in [spool for spool, (_, due) in self._moved_in.items() if due < now]:
            self._report_merged_arrivals(spool, self._moved_in.pop(spool)[0])
        while self._nameless and next(iter(self._nameless.values())).deadline < now:
            key, file = self._nameless.popitem(last=False)
            if any(file.writers) and any(map(_is_alive, file.writers)):  # others may wait for it
                self._nameless[key], file.deadline = file, now + _REPLACED_WITHIN
            else:
                self._forget(file)
        return had_events

    def before_taking(self) -> None:
        """Set aside each tail of a script, now that the daemon is about to take files."""
        for file in [each for each in self._tails if each.spool.files.get(each.name) is each]:
            with suppress(OSError):
                found, _ = self._read(file)
                if found and found.content and not found.content.startswith(b"#!"):
                    file.spool.keeper.set_aside(copies.TAIL, file.name)

    def is_being_written(self, fd: int) -> bool:
        """Tell cheaply whether an open that has waited for a writer must go on waiting."""
        if (file := self._find(os.fstat(fd))) and file.writers:
            self._awaited.add(file)
        return file in self._awaited

    def before_open(self, fd: int, thread: int, *, can_wait: bool) -> bool:
        """Save what an open is about to overwrite. Return False if it should wait for a writer."""
        status = os.fstat(fd)
        if not (file := self._find(status)):
            return True
        is_new, file.is_unopened = file.is_unopened and not status.st_size, False
        if is_new:
            self._begin(file, thread)
            self._suspect_tail(file, thread)
            return True
        if (flags := kernel.flags_of_open(thread)) is None:
            flags = os.O_WRONLY if leases.has_writer(fd) else os.O_RDONLY
        if not flags & os.O_ACCMODE:
            if file.is_tail:  # the reader may be another daemon that shares the spool
                self.before_taking()
            if thread != file.author:
                file.readers = (*file.readers[-15:], thread)
        elif flags & (os.O_APPEND | os.O_NOCTTY) and not flags & os.O_TRUNC:  # NOCTTY is touch
            self._watch_closes(file)
            file.writers += (thread,)
        elif why_left_alone(file.name):
            self._begin(file, thread)
        else:
            return self._before_overwriting(file, fd, thread, flags, can_wait)
        return True

    def _before_overwriting(
        self, file: Tracked, fd: int, thread: int, flags: int, can_wait: bool
    ) -> bool:
        if others := {*file.writers} - {thread}:
            if can_wait:
                self._awaited.add(file)
                return False
            if any(map(_is_alive, others)):
                if file.spool.files.get(file.name) is file:
                    file.spool.keeper.set_aside(copies.MIXED, file.name)
                else:
                    file.spool.keeper.record_loss(file.name)
                return True
        self._watch_closes(file)
        if not file.writers and thread not in file.readers:
            old = keeper.snapshot(fd)
            if flags & (os.O_TRUNC | os.O_EXCL):
                self._keep(file, old)
                file.is_tail, file.earlier = False, None
            else:  # what it then does will show whether it overwrites
                file.earlier, file.writes = old, 0
            if flags & os.O_CREAT and not file.earlier:
                self._empty(file)
        self._begin(file, thread)
        return True

    def _watch_closes(self, file: Tracked) -> None:
        if file.fd is not None and not file.watch and not file.writers:
            with suppress(OSError):
                file.watch = self._inotify.add_file(file.fd)
                self._watched[file.watch] = file

    def _empty(self, file: Tracked) -> None:
        """Truncate a file for a writer. The kernel does not if that made it, and was overtaken."""
        assert file.fd is not None
        with suppress(OSError):
            os.close(kernel.reopen(file.fd, os.O_WRONLY | os.O_TRUNC))
            file.writers += (os.getpid(),)  # until we read of this close

    def _begin(self, file: Tracked, thread: int) -> None:
        file.author, file.readers = thread, ()
        file.writers = (thread, *file.writers)
        with suppress(OSError):
            file.session = os.getsid(thread)

    def _suspect_tail(self, file: Tracked, thread: int) -> None:
        if taken := self._taken.get((file.spool.fd, file.name)):
            within = _TAIL_OF_SESSION_WITHIN if taken[1] == file.session else TAIL_WITHIN
            is_recent = time.monotonic() < taken[0] + within
            if is_recent and thread != self._last_creator[0]:
                self._last_creator = thread, kernel.program_of(thread) not in _COPIERS
            if (
                is_recent
                and self._last_creator[1]
                and (kernel.flags_of_open(thread) or 0) & os.O_APPEND
            ):
                file.is_tail = True
                self._tails.add(file)

    def _read_events(self, *, count: bool = True) -> bool:
        mask, unreported, written = 0, self._merged.unreported, self._written
        while written:
            spool = written.pop()
            spool.merged_modifications = unreported.get(spool.modifications or 0, 0)
        if count:
            self._merged.count()  # first, so that a tally is never too high
        for watch, mask, cookie, name in self._inotify.read():
            if mask & kernel.IN_Q_OVERFLOW:
                self._start_afresh()
            elif watch in self._watched:
                self._watched[watch].writers = self._watched[watch].writers[:-1]
            elif watch in self._spools:
                spool = self._spools[watch]
                if mask & (kernel.IN_CREATE | kernel.IN_MOVED_TO):
                    unreported[spool.arrivals] -= 1
                elif mask & kernel.IN_MODIFY and spool.modifications:
                    unreported[spool.modifications] -= 1
                    written.add(spool)
                if not name.startswith(copies.PREFIX):
                    self._apply(spool, mask, cookie, name)
        return bool(mask)

    def _apply(self, spool: GuardedSpool, mask: int, cookie: int, name: str) -> None:
        if mask & (kernel.IN_CREATE | kernel.IN_MOVED_TO):
            self._arrive(spool, name, cookie)
        elif file := spool.files.get(name):
            file.events += 1
            if mask & kernel.IN_MODIFY:
                if not file.is_modified and not file.writes:
                    file.merged_before = spool.merged_modifications
                file.is_modified = True
            elif mask & kernel.IN_CLOSE_WRITE:
                self._close(file)
            else:
                self._leave(file, cookie)

    def _report_merged_arrivals(self, spool: GuardedSpool, names: set[str]) -> None:
        """Record a loss for each file that was moved in over another within one event."""
        if self._merged.unreported[spool.arrivals] > 0:
            # A rename may have sent its signal and not yet its event. Reading waits for it to end.
            with suppress(OSError), os.scandir(spool.fd) as entries:
                next(entries, None)
            self._read_events(count=False)
        lost = max(self._merged.unreported[spool.arrivals], 0)
        self._merged.unreported[spool.arrivals] -= lost
        if scripts := sorted(name for name in names if not why_left_alone(name)):
            for _ in range(lost):
                spool.keeper.record_loss(" or ".join(scripts[:3]))

    def _start_afresh(self) -> None:
        self._merged.count()
        for key in self._merged.unreported:
            self._merged.unreported[key] = 0
        for spool in self._spools.values():
            self._list(spool)

    def _list(self, spool: GuardedSpool) -> None:
        """Start afresh from what a directory holds."""
        for file in spool.files.values():
            self._forget(file)
        names = [name for name in os.listdir(spool.fd) if not name.startswith(copies.PREFIX)]
        spool.files = {name: Tracked(spool, name) for name in names}
        for file in spool.files.values():
            file.writes = 1
        self._unexamined.update(spool.files.values())

    def _arrive(self, spool: GuardedSpool, name: str, cookie: int) -> None:
        """Note a name's new file, which was made there or, if it has a cookie, renamed."""
        if not (file := self._nameless.pop(cookie, None)):
            file = Tracked(spool, name)
            file.is_unopened, file.writes = not cookie, int(bool(cookie))
            if cookie:
                self.has_arrivals = True
                due = time.monotonic() + _COUNTED_WITHIN
                self._moved_in.setdefault(spool, (set(), due))[0].add(name)
        elif file.writes and why_left_alone(file.name):  # how a draft was written does not count
            file.writes, file.earlier = 1, None
        file.spool, file.name = spool, name
        old = spool.files.get(name) or self._nameless.pop((spool, name), None)
        spool.files[name] = file
        if file.fd is None or file.writes:
            self._unexamined.add(file)
        if old and (why_left_alone(name) or file.is_edit_of(old)):
            file.is_tail = old.is_tail
            self._tails.update([file] * file.is_tail)
            self._forget(old)
        elif old:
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
        del file.spool.files[file.name]
        self._unexamined.discard(file)
        file.deadline = (now := time.monotonic()) + _REPLACED_WITHIN
        self._nameless[cookie or (file.spool, file.name)] = file
        if not cookie:
            return
        self._taken[key := (file.spool.fd, file.name)] = now, file.session
        self._taken.move_to_end(key)
        if len(self._taken) > _REMEMBERED:
            self._taken.popitem(last=False)

    def _examine(self) -> None:
        """Get hold of new files, and compare those that were written with what they held before.

        What is found counts only if the file has had no event by the time that it has been read.
        """
        files = [self._unexamined.pop() for _ in range(min(len(self._unexamined), 1000))]
        found = [(file, file.events, file.fd is None, self._look_at(file)) for file in files]
        self._read_events()
        for file, events, is_first_look, snapshot in found:
            if file.events != events:
                if is_first_look:
                    self._release(file)
                if file.spool.files.get(file.name) is file:
                    self._unexamined.add(file)
            elif snapshot:
                self._compare(file, snapshot)

    def _look_at(self, file: Tracked) -> Snapshot | None:
        with suppress(OSError):
            if file.fd is None and self._room > 0:
                file.fd = os.open(file.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=file.spool.fd)
                self._room -= 1
                status = os.fstat(file.fd)
                if not stat.S_ISREG(status.st_mode):
                    self._release(file)
                    file.writes = 0
                    return None
                file.inode = status.st_dev, status.st_ino
                self._by_inode[file.inode] = file
            needs_reading = file.earlier or not file.spool.holds_opens
            if needs_reading and file.writes and not file.is_modified:
                return self._read(file)[0]
        return None

    def _read(self, file: Tracked) -> tuple[Snapshot | None, bool]:
        """Return what a file holds, and whether a writer has it open."""
        if file.fd is None:
            return None, False
        fd = kernel.reopen(file.fd, os.O_RDONLY)
        try:
            is_open = leases.has_writer(fd)  # if not, the lease keeps writers out while we read
            return keeper.snapshot(fd), is_open
        finally:
            os.close(fd)

    def _compare(self, file: Tracked, now: Snapshot) -> None:
        """Account for the writes that have led from the earlier snapshot to this one."""
        if why_left_alone(file.name) or not file.writes:
            were_appends = True
        elif file.earlier:
            if not (were_appends := now.grew_from(file.earlier)):
                self._keep(file, file.earlier)
        else:  # none was seen. Each append would have added a line, and each truncation an event
            tally = self._merged.unreported.get(file.spool.modifications or 0, 0)
            has_lines = len(now.content.splitlines()) >= file.writes
            were_appends = has_lines and tally - file.merged_before < file.writes - 1
        for _ in range(0 if were_appends else file.writes - 1):
            file.spool.keeper.record_loss(file.name)
        file.writes, file.earlier = 0, None
        if not file.spool.holds_opens:
            file.earlier = now._replace(content=now.content[:_LARGEST_IN_MEMORY])

    def _rescue(self, file: Tracked, now: float) -> bool:
        """Save a file whose name another has taken. Return False while it is being written."""
        try:
            last, is_open = self._read(file)
        except OSError:
            last, is_open = None, False
        if is_open and (file.writers or file.is_modified):
            if now < file.deadline:
                return False
            last = None
        successor = file.spool.files.get(file.name)
        if not last:
            if file.writes or file.is_modified or file.fd is not None:
                file.spool.keeper.record_loss(file.name)
        elif successor and successor.inode == file.inode and not file.is_unopened:
            file.spool.keeper.record_loss(file.name)  # what we got hold of was already the next
        else:
            if not file.spool.holds_opens:
                self._compare(file, last)
            self._keep(file, last)
        self._forget(file)
        return True

    def _keep(self, file: Tracked, old: Snapshot) -> None:
        is_tail = file.is_tail and not old.content.startswith(b"#!")
        file.spool.keeper.keep(copies.TAIL if is_tail else copies.KEPT, file.name, old)

    def _find(self, status: os.stat_result) -> Tracked | None:
        return self._by_inode.get((status.st_dev, status.st_ino))

    def _forget(self, file: Tracked) -> None:
        file.events += 1
        self._unexamined.discard(file)
        self._tails.discard(file)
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


def _is_alive(thread: int) -> bool:
    """Tell whether a thread exists. One in another pid namespace shows as 0, and counts."""
    return not thread or os.path.exists(f"/proc/{thread}")
