"""The files that have been seen and not yet accepted, and whose turn it is."""

import heapq
import os
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from spoold.guard import copies
from spoold.guard.copies import Snapshot
from spoold.model.names import natural
from spoold.system.loop import Flag, Loop

Signature = tuple[int, ...]

REPLACED = "replaced"  # stands for the folder of a file that another was renamed over

_CLOCK_LAG = 50_000_000  # a file's time comes from a coarser clock than the guard's, in ns


def signature(status: os.stat_result) -> Signature:
    """Return what tells that a file has changed. Our own rename moves the change time."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid)


@dataclass(eq=False, slots=True)
class PendingFile:
    """A drop that has been seen, and is not yet a task."""

    folder: str  # its claim folder; empty while it lies in the spool itself
    path: str  # within that
    name: str  # of its task
    signature: Signature
    arrived: int  # in nanoseconds
    copy: copies.Copy | None = None  # if the guard made it
    seen_at: float = field(default_factory=time.monotonic)
    is_renamed: bool = False  # into place, and not written since
    turn: int = 0  # a wait that was begun for an earlier turn is void
    blocker: "PendingFile | None" = None  # a drop that it is to run after, and so must follow
    followers: tuple[()] | list[tuple["Settling", "PendingFile"]] = ()
    is_pending: bool = True
    is_cancelled: bool = False
    # What it held when a writer came back in the middle of its claim, and the time of that claim.
    interrupted: tuple[Snapshot, int] | None = None
    copied_at: int = 0  # when the guard last kept a file of its name


class Settling:
    """Holds the pending files of one spool. A file is ripe once it has been still for `settle`.

    Each pending file is in both indexes, by place and by name. Only its latest wait counts: the
    timers and ripe entries of earlier turns are passed over, so none is ever cancelled. The finder
    adds files, the taker moves and forgets them, and nothing here touches the disk.
    """

    def __init__(self, loop: Loop, *, compares_inodes: bool) -> None:
        """With `compares_inodes`, a file whose inode changes has been replaced. No event tells."""
        self._compares_inodes = compares_inodes
        self.by_name: dict[str, list[PendingFile]] = {}
        self.has_ripe = Flag()
        self._loop = loop
        self._by_place: dict[str, dict[str, PendingFile]] = {}  # by folder and path
        self._turns = count(1)
        self._ripe: list[tuple[int, list[str | int], int, PendingFile]] = []

    def find(self, folder: str, path: str) -> PendingFile | None:
        return self._by_place[folder].get(path) if folder in self._by_place else None

    def has_any_in(self, folder: str) -> bool:
        return folder in self._by_place

    def see(self, folder: str, path: str, status: os.stat_result, name: str = "") -> PendingFile:
        """Note a new file, or the present state of a known one. The caller makes it wait."""
        if not (file := self.find(folder, path)):
            copy = None if name else copies.parse(path)
            name = name or (copy.name if copy else path)
            file = PendingFile(folder, path, name, (), 0, copy)
            if copy:
                for other in self.by_name.get(name, ()):
                    other.copied_at = time.time_ns()
            self._add(file)
        elif self._compares_inodes and status.st_ino != file.signature[0]:
            self.note_replaced(file.name)
        file.signature = signature(status)
        file.arrived = file.copy.made_at - _CLOCK_LAG if file.copy else status.st_ctime_ns
        return file

    def note_replaced(self, name: str, record: str = "") -> None:
        """Note a file that is gone because another has taken its name. It is to be rejected.

        `record` is the path of the guard's record of that, if there is one.
        """
        if self.find(REPLACED, record):
            return
        copy = copies.parse(os.path.basename(record))
        file = PendingFile(REPLACED, record or str(next(self._turns)), name, (0, 0), 0, copy)
        self._add(file)
        self.wait([file], 0)

    def move(self, file: PendingFile, folder: str, path: str) -> None:
        """Note that a file has been claimed, which frees its name for another."""
        self._displace(file)
        file.folder, file.path = folder, path
        self._by_place.setdefault(folder, {})[path] = file

    def forget(self, file: PendingFile) -> None:
        if not file.is_pending:
            return
        self._displace(file)
        self.by_name[file.name].remove(file)
        if not self.by_name[file.name]:
            del self.by_name[file.name]
        file.turn, file.is_pending = 0, False
        for settling, follower in file.followers:
            if follower.blocker is file:
                settling.wait([follower], 0)

    def clear(self) -> None:
        for file in [each for namesakes in self.by_name.values() for each in namesakes]:
            self.forget(file)

    def wait(self, files: list[PendingFile], seconds: float) -> None:
        """Make these files ripe together after this long, unless they are told to wait again."""
        turns = [(file, next(self._turns)) for file in files if file.is_pending]
        for file, turn in turns:
            file.turn, file.blocker = turn, None
        if turns:
            self._loop.call_later(seconds, partial(self._ripen, turns))

    def follow(self, file: PendingFile, blocker: PendingFile) -> bool:
        """Have a file wait until `blocker` is taken. Return False if that waits for this one."""
        ahead = blocker if file.followers else None
        while ahead and ahead is not file:
            ahead = ahead.blocker
        if not ahead and file.blocker is not blocker:
            file.blocker = blocker
            blocker.followers = blocker.followers or []
            blocker.followers.append((self, file))
        return not ahead

    def take_ripe(self, most: int, most_bytes: float) -> list[PendingFile]:
        """Return ripe files from one folder, in order of arrival and then of name.

        After each come those that wait only for it, so that a chain is taken in few commits.
        """
        group: dict[PendingFile, None] = {}
        followers: list[PendingFile] = []
        folder = None
        while len(group) < most and most_bytes > 0:
            file = followers.pop() if followers else self._pop_ripe(folder)
            if not file:
                break
            if file in group:
                continue
            group[file] = None
            folder = file.folder
            most_bytes -= file.signature[1]
            followers += [
                each
                for settling, each in reversed(file.followers)
                if settling is self and each.blocker is file and each.folder == folder
            ]
        if not self._ripe:
            self.has_ripe.clear()
        return list(group)

    def _add(self, file: PendingFile) -> None:
        self._by_place.setdefault(file.folder, {})[file.path] = file
        self.by_name.setdefault(file.name, []).append(file)

    def _displace(self, file: PendingFile) -> None:
        del self._by_place[file.folder][file.path]
        if not self._by_place[file.folder]:
            del self._by_place[file.folder]

    def _pop_ripe(self, folder: str | None) -> PendingFile | None:
        while self._ripe:
            _, _, turn, file = self._ripe[0]
            if turn == file.turn and folder not in (None, file.folder):
                break
            heapq.heappop(self._ripe)
            if turn == file.turn:
                return file
        return None

    def _ripen(self, turns: list[tuple[PendingFile, int]]) -> None:
        for file, turn in turns:
            if file.turn == turn:
                heapq.heappush(self._ripe, (file.arrived, natural(file.name), turn, file))
                self.has_ripe.set()
