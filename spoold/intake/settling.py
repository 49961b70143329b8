"""The files that have been seen and not yet accepted, and whose turn it is."""

import heapq
import os
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from spoold.loop import Loop
from spoold.model.names import natural

Signature = tuple[int, ...]


def signature(status: os.stat_result) -> Signature:
    """Without the change time, which our own rename moves."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_uid)


@dataclass(eq=False, slots=True)
class PendingFile:
    folder: str  # its claim folder; empty while it lies in the spool itself
    name: str
    signature: Signature
    arrived: int
    writes: int = 0
    turn: int = 0  # a wait that was begun for an earlier turn is void
    blocker: "PendingFile | None" = None  # a drop that it is to run after, and so must follow
    followers: list[tuple["Settling", "PendingFile"]] = field(default_factory=list)
    is_pending: bool = True
    is_cancelled: bool = False


class Settling:
    def __init__(self, loop: Loop) -> None:
        self.by_name: dict[str, list[PendingFile]] = {}
        self._loop = loop
        self._turns = count(1)
        self._ripe: list[tuple[int, list[str | int], int, PendingFile]] = []

    def find(self, folder: str, name: str) -> PendingFile | None:
        return next((s for s in self.by_name.get(name, ()) if s.folder == folder), None)

    def see(self, folder: str, name: str, status: os.stat_result) -> PendingFile:
        if pending_file := self.find(folder, name):
            pending_file.signature, pending_file.arrived = signature(status), status.st_ctime_ns
        else:
            pending_file = PendingFile(folder, name, signature(status), status.st_ctime_ns)
            self.by_name.setdefault(name, []).append(pending_file)
        return pending_file

    def forget(self, pending_file: PendingFile) -> None:
        namesakes = self.by_name.get(pending_file.name, [])
        if pending_file in namesakes:
            namesakes.remove(pending_file)
            if not namesakes:
                del self.by_name[pending_file.name]
        pending_file.turn, pending_file.is_pending = 0, False
        for settling, follower in pending_file.followers:
            if follower.blocker is pending_file and follower.is_pending:
                settling.wait([follower], 0)

    def clear(self) -> None:
        for pending_file in [each for namesakes in self.by_name.values() for each in namesakes]:
            self.forget(pending_file)

    def wait(self, pending_files: list[PendingFile], seconds: float) -> None:
        """They are ripe together after this long, unless they are told to wait again."""
        turns = [
            (pending_file, next(self._turns))
            for pending_file in pending_files
            if pending_file.is_pending
        ]
        for pending_file, turn in turns:
            pending_file.turn, pending_file.blocker = turn, None
        if turns:
            self._loop.call_later(seconds, partial(self._ripen, turns))

    def follow(self, pending_file: PendingFile, blocker: PendingFile) -> bool:
        """Wait until `blocker` is taken. False if that waits, in the end, for `pending_file`."""
        ahead: PendingFile | None = blocker
        while ahead and ahead is not pending_file:
            ahead = ahead.blocker
        if not ahead:
            pending_file.blocker = blocker
            blocker.followers.append((self, pending_file))
        return not ahead

    def next_ripe(self) -> PendingFile | None:
        while self._ripe and self._ripe[0][2] != self._ripe[0][3].turn:
            heapq.heappop(self._ripe)
        return self._ripe[0][3] if self._ripe else None

    def take_ripe(self, most: int, most_bytes: int) -> list[PendingFile]:
        """In order of arrival, then of name, and all from one folder."""
        group: list[PendingFile] = []
        while len(group) < most and most_bytes > 0 and (pending_file := self.next_ripe()):
            if group and pending_file.folder != group[0].folder:
                break
            heapq.heappop(self._ripe)
            group.append(pending_file)
            most_bytes -= pending_file.signature[1]
        return group

    def _ripen(self, turns: list[tuple[PendingFile, int]]) -> None:
        for pending_file, turn in turns:
            if pending_file.turn == turn:
                heapq.heappush(
                    self._ripe,
                    (pending_file.arrived, natural(pending_file.name), turn, pending_file),
                )
