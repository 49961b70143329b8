"""Finding the drops in one spool: by events as they come, and by scans where events may be missing.

A directory is scanned when it is first watched and after events were lost. One that cannot be
watched, or that other hosts write, is scanned every few seconds. Otherwise it costs nothing.
"""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import InotifyEvent, WatchDescriptor

from spoold.config.hot_folder import HotFolder
from spoold.guard import copies
from spoold.intake import fs, survey
from spoold.intake.context import SpoolDir
from spoold.intake.held import Busy, Held
from spoold.intake.settling import PendingFile
from spoold.intake.survey import Empty, PastLimit
from spoold.intake.watch import NO_WATCH
from spoold.intake.worker import Rounds
from spoold.model.names import why_left_alone
from spoold.system.loop import Coroutine, Flag

MAX_DIRECTORIES = 100_000

_GONE = In.IN_MOVED_FROM | In.IN_DELETE
_WRITTEN = In.IN_CLOSE_WRITE | In.IN_MOVED_TO
_SCAN_SHARE = 0.02  # of the time, at most, goes into scans that repeat
_PIECE = 500
_TIME_GRAIN = 2_000_000_000  # two changes within this many ns may give a directory the same time


class TooMany(PastLimit):
    """The reason for leaving alone a directory for which there may be room later."""


@dataclass(slots=True)
class Hint:
    """What the latest events have said of one name."""

    is_directory: bool = False
    is_renamed: bool | None = None  # whether it was last renamed into place, or written there


class WatchedDirectory:
    """The spool itself, or a directory in a hot folder: a node of the tree that `Finder` keeps.

    watchdog calls its `on_` methods. Once it is gone it has no watch, and is never used again.
    """

    def __init__(self, finder: "Finder", prefix: str) -> None:
        self.finder = finder
        self.prefix = prefix  # its path within the spool with a final slash, or nothing
        self.children: dict[str, WatchedDirectory] = {}
        self.left_alone: dict[str, str] = {}  # by path, with the reason for each
        self.watch: WatchDescriptor | None = None
        self.inode = 0
        self.scanned: tuple[int, int] | None = None  # its inode and time when it was last read
        self.is_gone = False

    def on_event(self, event: InotifyEvent) -> None:
        if event.name:
            self.finder.note(self, os.fsdecode(event.name), event.mask)

    def on_watch_deleted(self, wd: WatchDescriptor) -> None:
        self.watch = None

    def on_queue_overflow(self) -> None:
        self.scanned = None

    def on_events_lost(self) -> None:
        self.finder.request_scan(self.finder.top)

    def and_below(self) -> Iterator["WatchedDirectory"]:
        stack = [self]
        while stack:
            directory = stack.pop()
            yield directory
            stack += directory.children.values()


class Finder:
    """Passes each drop that it finds to `Settling`, and remembers what is left alone.

    It holds the tree of watched directories, the hints that events have left, and the directories
    that are due for a scan. These things are always true:

    - Each name in the tree is pending, left alone, spoold's own, hinted at, or due to be scanned.
    - A directory is watched before it is read, so no file slips between the two. If it cannot be
      watched, the spool `is_polled`.
    - An event is only a hint. What a file is, `survey.look` decides from the disk.
    - A scan passes over a pending file, so that polling cannot keep it from settling.

    The loop calls `note`, `request_scan` and `left_alone`, which touch no file. All else runs on
    the spool's worker, and an event may take a directory away during any call on a file.
    """

    def __init__(self, spool: SpoolDir, adopt: Callable[[str], None]) -> None:
        """`adopt` is given the name of each claim folder that an earlier daemon has left."""
        self.top = WatchedDirectory(self, "")
        self._spool = spool
        self._watcher = spool.context.watcher
        self._adopt = adopt
        self._lacks_watch = False
        self._directories = 1
        self._past_limit: tuple[WatchedDirectory, str] | None = None  # what the trouble names
        self._hints: dict[WatchedDirectory, dict[str, Hint]] = {}
        self._unscanned = {self.top: None}
        self._scans = Rounds()
        self._next_poll = 0.0

    @property
    def is_polled(self) -> bool:
        return self._spool.is_shared or self._lacks_watch

    def left_alone(self) -> dict[str, str]:
        return {path: why for each in self.top.and_below() for path, why in each.left_alone.items()}

    def close(self) -> None:
        self._forget(self.top)
        self._scans.close()
        self._spool.clear_trouble("watching")
        self._spool.clear_trouble("searching")

    def patrol(self) -> None:
        """Look for what raises no event."""
        if self.is_polled and time.monotonic() > self._next_poll:
            self.request_scan(self.top)
        if self.top.left_alone:  # an empty file may be written through another link
            self.notice(self._empty_files())
        if self._past_limit:
            self._report_limits()

    def refresh(self) -> Flag:
        """Return a flag that is set once every file that is there now has been seen.

        An empty file counts while its writer has it open, as in `curl > job`.
        """
        if self.is_polled:
            self.request_scan(self.top)
        for name in self._empty_files():
            with suppress(OSError):
                try:
                    bypass = self._spool.context.guard.bypass(self._spool.fd)
                    Held(self._spool.fd, name, self._spool.leases_work, bypass).close()
                    self.notice([name])
                except Busy:
                    self.top.left_alone.pop(name, None)
                    status = fs.lstat(name, dir_fd=self._spool.fd)
                    self._settle([self._spool.settling.see("", name, status)])
        return self._scans.next if self._unscanned else self._scans.current

    def notice(self, paths: Iterable[str]) -> None:
        """Look at these files now, without waiting for an event."""
        for path in paths:
            *parents, name = path.split("/")
            directory: WatchedDirectory | None = self.top
            for parent in parents:
                directory = directory.children.get(parent) if directory else None
            if directory and not self._spool.settling.find("", path):
                self._hints.setdefault(directory, {})[name] = Hint()
        self._follow_hints()

    def request_scan(self, directory: WatchedDirectory) -> None:
        self._unscanned[directory] = None
        self._scans.is_due.set()

    def scan_again(self, directory: WatchedDirectory) -> None:
        """Have a directory read even if its time says that it is unchanged."""
        directory.scanned = None
        self.request_scan(directory)

    def note(self, directory: WatchedDirectory, name: str, mask: int) -> None:
        """Take in one event."""
        folder, path = self._spool.queue.hot_folder, directory.prefix + name
        if self._may_replace(path, name, mask):
            self._spool.context.guard.note_write(self._spool.fd)
        if mask == In.IN_MODIFY or name.startswith(self._spool.claim_prefix):
            return
        if mask & In.IN_ISDIR and name in directory.children:
            self._forget(directory.children.pop(name))
        if mask & _GONE:
            directory.left_alone.pop(path, None)
            if folder or why_left_alone(name):  # or it would be listed as left alone again
                self._hints.get(directory, {}).pop(name, None)
            if not folder or not self._spool.settling.find("", path):
                return
        hints = self._hints.setdefault(directory, {})
        hint = hints.setdefault(name, Hint())
        hint.is_directory = bool(mask & In.IN_ISDIR)
        hint.is_renamed = bool(mask & In.IN_MOVED_TO)
        if folder and folder.marker and name.endswith(folder.marker) and name != folder.marker:
            hints.setdefault(name.removesuffix(folder.marker), Hint())
        self._watcher.afterwards.add(self._follow_hints_soon)

    def _may_replace(self, path: str, name: str, mask: int) -> bool:
        """Tell whether an event may mean the loss of a drop, unless the guard has seen it too."""
        if folder := self._spool.queue.hot_folder:
            is_new_file = mask in (In.IN_CREATE, In.IN_MOVED_TO)
            return is_new_file and not survey.why_unwanted(folder, path, name)
        return not mask & (_GONE | In.IN_ISDIR) and not why_left_alone(name)

    def keep_scanning(self) -> Coroutine:
        while True:
            self._scans.begin()
            began = time.process_time()
            found: list[PendingFile] = []
            for number, _ in enumerate(self._scan_all(found), 1):
                if not number % _PIECE:
                    yield None
            # All together, or the order in which they are taken would be the directory's.
            self._settle([each for each in found if not each.turn])
            self._next_poll = time.monotonic() + (time.process_time() - began) / _SCAN_SHARE
            if not self._lacks_watch:
                self._spool.clear_trouble("watching")
            self._scans.current.set()
            yield self._scans.is_due

    def _scan_all(self, found: list[PendingFile]) -> Iterator[None]:
        """Scan the directories that are due and all below them, and yield after each entry."""
        stack, self._unscanned = list(self._unscanned), {}
        if self.top in stack:
            stack = [self.top]
            self._lacks_watch = False
        while stack:
            directory = stack.pop()
            try:
                yield from self._scan(directory, found)
            except (FileNotFoundError, NotADirectoryError):
                continue  # an event, or the next scan of its parent, says that it is gone
            except OSError as error:
                self._lacks_watch = True  # so it is tried again
                self._spool.report(OSError(error.errno, error.strerror, directory.prefix))
            for child in directory.children.values():
                self._unscanned.pop(child, None)
                stack.append(child)
            yield

    def _scan(self, directory: WatchedDirectory, found: list[PendingFile]) -> Iterator[None]:
        if directory.is_gone:
            return
        with fs.open_below(self._spool.fd, directory.prefix) as fd:
            status = fs.fstat(fd)
            now = status.st_ino, status.st_mtime_ns
            if directory.inode != status.st_ino:  # it was replaced while events were lost
                self._unwatch(directory)
            directory.inode = status.st_ino
            if directory.watch is None:
                self._watch(directory, fd)
            if directory.scanned == now:
                return
            unseen = dict(directory.children)
            directory.left_alone = {}
            with closing(fs.entries(fd)) as entries:
                for name, is_directory in entries:
                    unseen.pop(name, None)
                    if name.startswith(self._spool.state_prefix) and directory is self.top:
                        self._adopt(name)
                    elif not self._spool.settling.find("", directory.prefix + name):
                        file = self._see(directory, fd, name, is_directory)
                        if file:
                            found.append(file)
                    yield
            for name, child in unseen.items():
                if directory.children.get(name) is child:
                    self._forget(directory.children.pop(name))
            directory.scanned = now if time.time_ns() - now[1] > _TIME_GRAIN else None

    def _follow_hints_soon(self) -> None:
        self._spool.worker.run(self._follow_hints)

    def _follow_hints(self) -> None:
        hints, self._hints = self._hints, {}
        seen = []
        for directory, names in hints.items():
            if directory.is_gone:
                continue
            try:
                with fs.open_below(self._spool.fd, directory.prefix) as fd:
                    for name, hint in names.items():
                        if file := self._see(directory, fd, name, hint.is_directory):
                            if hint.is_renamed is not None:
                                file.is_renamed = hint.is_renamed
                            seen.append(file)
            except OSError:
                self.scan_again(directory)  # which reports any error that lasts
        # What the guard has kept goes before the file that took its place.
        later = (self._spool.settling.find("", file.name) for file in seen if file.copy)
        self._settle([*seen, *filter(None, later)])

    def _see(
        self, directory: WatchedDirectory, fd: int, name: str, is_directory: bool
    ) -> PendingFile | None:
        """Look at one name. Return it if it is a drop, which the caller then has settle."""
        path, queue = directory.prefix + name, self._spool.queue
        if queue.hot_folder and (record := copies.parse(name)):
            self._see_loss(queue.hot_folder, fd, directory.prefix, name, record)
        seen = survey.look(queue, fd, path, is_directory)
        directory.left_alone.pop(path, None)
        if isinstance(seen, os.stat_result):
            if not queue.hot_folder or not stat.S_ISDIR(seen.st_mode):
                return self._spool.settling.see("", path, seen)
            seen = self._enter(directory, name) if is_directory else None
        elif queue.hot_folder and (file := self._spool.settling.find("", path)):
            self._spool.settling.wait([file], 0)  # it has gone, so nobody need wait for it
        if seen:
            directory.left_alone[path] = seen
            if isinstance(seen, PastLimit) and not self._past_limit:
                self._past_limit = directory, path
                self._spool.trouble("searching", f"{path[:200]} is left alone: {seen}.")
        return None

    def _see_loss(
        self, folder: HotFolder, fd: int, prefix: str, name: str, record: copies.Copy
    ) -> None:
        """Have the guard's record of a lost file rejected, or remove it if that was no drop."""
        with suppress(OSError):
            status = fs.lstat(name, dir_fd=fd)
            if status.st_size or status.st_uid != os.geteuid():  # then the guard did not make it
                return
            is_cut_short = len(os.fsencode(name)) == copies.LONGEST_NAME  # so it cannot be matched
            if record.kind == copies.LAPSE:
                self._spool.settling.note_replaced(prefix + "lost-uploads", prefix + name)
            elif is_cut_short or not survey.why_unwanted(folder, prefix + record.name, record.name):
                self._spool.settling.note_replaced(prefix + record.name, prefix + name)
            else:
                fs.unlink(name, dir_fd=fd)

    def _enter(self, parent: WatchedDirectory, name: str) -> str | None:
        """Have a new directory watched and scanned, or say why not."""
        if name not in parent.children and not parent.is_gone:
            if self._directories >= MAX_DIRECTORIES:
                return TooMany(f"the spool has more than {MAX_DIRECTORIES:,} directories")
            self._directories += 1
            parent.children[name] = WatchedDirectory(self, f"{parent.prefix}{name}/")
            self.request_scan(parent.children[name])
        return None

    def _report_limits(self) -> None:
        """End the trouble once what caused it is gone, or there is room for it."""
        assert self._past_limit
        directory, path = self._past_limit
        why = None if directory.is_gone else directory.left_alone.get(path)
        if why and (not isinstance(why, TooMany) or self._directories >= MAX_DIRECTORIES):
            return
        self._past_limit = None
        self._spool.clear_trouble("searching")
        for each in self.top.and_below():
            if any(isinstance(why, PastLimit) for why in each.left_alone.values()):
                self.scan_again(each)

    def _settle(self, files: list[PendingFile]) -> None:
        if files:
            self._spool.settle(files)
            self._spool.context.arrivals.note(self._spool.queue.uid, files)

    def _empty_files(self) -> list[str]:
        names = [name for name, why in self.top.left_alone.items() if isinstance(why, Empty)]
        return names[:_PIECE]

    def _watch(self, directory: WatchedDirectory, fd: int) -> None:
        mask = In.IN_CREATE | _WRITTEN | _GONE | In.IN_ONLYDIR
        if not self._spool.queue.hot_folder:
            mask |= In.IN_MODIFY  # a script is at risk from its first overwritten byte
        try:
            directory.watch = self._watcher.add(fd, mask, directory)
        except OSError as error:
            self._lacks_watch = True
            self._spool.trouble("watching", f"{error.strerror}. {NO_WATCH}")
        if directory.is_gone:  # meanwhile
            self._unwatch(directory)

    def _unwatch(self, directory: WatchedDirectory) -> None:
        if directory.watch is not None:
            self._watcher.remove(directory.watch, directory)
            directory.watch = None

    def _forget(self, top: WatchedDirectory) -> None:
        for directory in top.and_below():
            self._unwatch(directory)
            self._directories -= 1
            directory.is_gone = True
