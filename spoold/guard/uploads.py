"""Noticing each file in a hot folder that loses its name to another, as by `mv` or `install`.

Only names are followed: no upload is opened, held up or copied. A loss is recorded beside the file,
where the daemon finds it. Whether the hot folder wanted such a file is for the daemon to say.
"""

import fcntl
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from spoold.guard import copies, kernel
from spoold.guard.names import ARRIVED, BACK_WITHIN, LEFT
from spoold.model.names import why_left_alone
from spoold.system import inotify, mounts

_LONGEST_WALK = 0.1  # at a time, since writers of scripts may be waiting
_UNKNOWN = ""  # the name of a lost file, if that cannot be told


@dataclass(eq=False)
class WatchedFolder:
    fd: int
    skipped: list[str]  # the paths of `done` and `failed`
    is_ours: bool = False  # we have its lock, so we record its losses, and no other guard does
    is_fully_watched: bool = True  # no directory has lacked a watch or a descriptor


@dataclass(eq=False)
class Watched:
    folder: WatchedFolder
    prefix: str  # its path within the hot folder with a final slash, or nothing
    fd: int = -1  # which is also the key of its count of merged events
    watch: int = -1
    files: set[str] = field(default_factory=set)
    children: dict[str, "Watched"] = field(default_factory=dict)


class Uploads:
    """Holds the names of the files in each directory of the hot folders.

    The server calls `catch_up`. After that, each loss so far is recorded, or is left to another
    guard and stays in `_lost` until that one's record is seen.
    """

    def __init__(self, highest_descriptor: int) -> None:
        self.inotify = inotify.Inotify()
        self.tops: dict[int, Watched] = {}  # by the daemon's number
        self.removed: dict[tuple[Watched, str], float] = {}  # files, with when each is withdrawn
        self._highest_descriptor = highest_descriptor
        self._merges = kernel.MergeCounts(signal.SIGRTMIN + 1)
        self._directories: dict[int, Watched] = {}  # by watch
        self._unwatched: dict[Watched, tuple[int, str]] = {}  # each with its parent and name
        self._listed: dict[tuple[Watched, str], int] = {}  # inodes, since events were last read
        self._arrived: dict[Watched, set[str]] = {}  # since the last round, with names moved in
        self._lost = Counter[tuple[Watched, str]]()

    @property
    def is_busy(self) -> bool:
        return bool(self._unwatched or self._arrived)

    def add(self, number: int, fd: int, skipped: list[str]) -> None:
        folder = WatchedFolder(os.open(".", os.O_RDONLY, dir_fd=fd), skipped)
        self.tops[number] = Watched(folder, "")
        self._unwatched[self.tops[number]] = folder.fd, "."
        self.catch_up()

    def remove(self, number: int) -> None:
        top = self.tops.pop(number)
        self._forget(top)
        top.folder.is_ours = False
        os.close(top.folder.fd)

    def catch_up(self) -> None:
        if not self.tops and not self.removed:
            return
        now = time.monotonic()
        while self._unwatched and time.monotonic() < now + _LONGEST_WALK:
            directory, (parent, name) = self._unwatched.popitem()
            self._watch(directory, parent, name)
        folders = [top.folder for top in self.tops.values()]
        gained = [each for each in folders if not each.is_ours and kernel.lock_alone(each.fd)]
        # Twice, since merged events are counted in the round after their own.
        recorded = self._read_events() + self._read_events()
        self._lost -= recorded
        for key in [*takewhile(lambda key: self.removed[key] < now, self.removed)]:
            del self.removed[key]
        for folder in gained:
            folder.is_ours = True
        for directory, name in [key for key in self._lost if key[0].folder.is_ours]:
            count = self._lost.pop((directory, name))
            if name == _UNKNOWN or directory.fd < 0:
                copies.record_lapse(directory.folder.fd if directory.fd < 0 else directory.fd)
            else:
                for _ in range(count):
                    copies.record_loss(directory.fd, name)

    def _read_events(self) -> Counter[tuple[Watched, str]]:
        """Note each loss, also where two renames were one event. Return other guards' records."""
        last_round, self._arrived = self._arrived, {}
        counts = self._merges.counts
        for directory in last_round:
            kernel.await_events(directory.fd)
        self._merges.update()  # so each event that was read before has had its signal
        for directory in last_round:
            counts[directory.fd] = max(counts[directory.fd], 0)
            kernel.await_events(directory.fd)  # and each signal so far has its event
        recorded = Counter[tuple[Watched, str]]()
        for watch, mask, _, name in self.inotify.read():
            if mask & inotify.Q_OVERFLOW:
                self._start_afresh()
            elif watch in self._directories and name:
                directory = self._directories[watch]
                self._note(directory, name, mask)
                copy = mask & ARRIVED and not directory.folder.is_ours and copies.parse(name)
                if copy:
                    recorded[directory, copy.name if copy.kind == copies.LOST else _UNKNOWN] += 1
        for directory in last_round:
            if (merged := counts[directory.fd]) > 0:
                names = last_round[directory] | self._arrived.get(directory, set())
                self._lost[directory, names.pop() if len(names) == 1 else _UNKNOWN] += merged
                counts[directory.fd] = 0
        self._listed = {}
        return recorded

    def _note(self, directory: Watched, name: str, mask: int) -> None:
        if name in directory.children:
            self._forget(directory.children.pop(name))
        if self.removed.pop((directory, name), None):
            self._lost[directory, name] += 1
        if mask == inotify.DELETE:
            self.removed[directory, name] = time.monotonic() + BACK_WITHIN
        if mask & LEFT:
            directory.files.discard(name)
            return
        self._merges.counts[directory.fd] -= 1
        moved_in = self._arrived.setdefault(directory, set())
        if mask & inotify.MOVED_TO:
            moved_in.add(name)
            if name in directory.files and not self._was_listed_first(directory, name):
                self._lost[directory, name] += 1
        self._enter(directory, name, bool(mask & inotify.ISDIR))

    def _was_listed_first(self, directory: Watched, name: str) -> bool:
        """Tell whether an event is only about the file that a listing has just found."""
        with suppress(KeyError, OSError):
            return self._listed.pop((directory, name)) == os.lstat(name, dir_fd=directory.fd).st_ino
        return False

    def _enter(self, parent: Watched, name: str, is_directory: bool) -> None:
        path = parent.prefix + name
        if not is_directory:
            parent.files.add(name)
        elif not why_left_alone(name, is_data=True) and path not in parent.folder.skipped:
            parent.children[name] = Watched(parent.folder, f"{path}/")
            self._unwatched[parent.children[name]] = parent.fd, name

    def _watch(self, directory: Watched, parent: int, name: str) -> None:
        try:
            fd = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        except OSError:  # it has gone again
            return
        try:
            if fd > self._highest_descriptor:
                directory.folder.is_fully_watched = False
            elif _share_a_file_system(fd, parent):
                directory.watch = self.inotify.add(kernel.path_of(fd), ARRIVED | LEFT)
                directory.fd = self._merges.add(fd, fcntl.DN_CREATE)
                self._directories[directory.watch] = directory
                for entry in os.scandir(kernel.path_of(fd)):
                    self._listed[directory, entry.name] = entry.inode()
                    self._enter(directory, entry.name, entry.is_dir(follow_symlinks=False))
                kernel.await_events(fd)
        except (FileNotFoundError, PermissionError):  # the daemon cannot read it either
            pass
        except OSError:
            directory.folder.is_fully_watched = False
        finally:
            os.close(fd)

    def _start_afresh(self) -> None:
        for top in self.tops.values():
            copies.record_lapse(top.folder.fd)
            self._forget(top)
            self._unwatched[top] = top.folder.fd, "."

    def _forget(self, top: Watched) -> None:
        stack = [top]
        while stack:
            directory = stack.pop()
            stack += directory.children.values()
            self._unwatched.pop(directory, None)
            self._arrived.pop(directory, None)
            if self._directories.get(directory.watch) is directory:
                self.inotify.remove(directory.watch)
                del self._directories[directory.watch]
            if directory.fd >= 0:
                os.close(directory.fd)
            directory.fd, directory.files, directory.children = -1, set(), {}


def _share_a_file_system(*directories: int) -> bool:
    """Compare their mounts first, since to ask for the device may wait for another's server."""
    ids = {mounts.mount_id(kernel.path_of(fd)) for fd in directories}
    return len(ids) == 1 and len({os.fstat(fd).st_dev for fd in directories}) == 1
