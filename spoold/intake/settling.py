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
class Sighting:
    folder: str  # its claim folder; empty while it lies in the spool itself
    name: str
    signature: Signature
    arrived: int
    writes: int = 0
    turn: int = 0  # a wait that was begun for an earlier turn is void
    blocker: "Sighting | None" = None  # a drop that it is to run after, and so must follow
    followers: list[tuple["Settling", "Sighting"]] = field(default_factory=list)
    is_pending: bool = True
    is_cancelled: bool = False


class Settling:
    def __init__(self, loop: Loop) -> None:
        self.by_name: dict[str, list[Sighting]] = {}
        self._loop = loop
        self._turns = count(1)
        self._ripe: list[tuple[int, list[str | int], int, Sighting]] = []

    def find(self, folder: str, name: str) -> Sighting | None:
        return next((s for s in self.by_name.get(name, ()) if s.folder == folder), None)

    def see(self, folder: str, name: str, status: os.stat_result) -> Sighting:
        if sighting := self.find(folder, name):
            sighting.signature, sighting.arrived = signature(status), status.st_ctime_ns
        else:
            sighting = Sighting(folder, name, signature(status), status.st_ctime_ns)
            self.by_name.setdefault(name, []).append(sighting)
        return sighting

    def forget(self, sighting: Sighting) -> None:
        namesakes = self.by_name.get(sighting.name, [])
        if sighting in namesakes:
            namesakes.remove(sighting)
            if not namesakes:
                del self.by_name[sighting.name]
        sighting.turn, sighting.is_pending = 0, False
        for settling, follower in sighting.followers:
            if follower.blocker is sighting and follower.is_pending:
                settling.wait([follower], 0)

    def clear(self) -> None:
        for sighting in [each for namesakes in self.by_name.values() for each in namesakes]:
            self.forget(sighting)

    def wait(self, sightings: list[Sighting], seconds: float) -> None:
        """They are ripe together after this long, unless they are told to wait again."""
        turns = [(sighting, next(self._turns)) for sighting in sightings if sighting.is_pending]
        for sighting, turn in turns:
            sighting.turn, sighting.blocker = turn, None
        if turns:
            self._loop.call_later(seconds, partial(self._ripen, turns))

    def follow(self, sighting: Sighting, blocker: Sighting) -> bool:
        """Wait until `blocker` is taken. False if that waits, in the end, for `sighting`."""
        ahead: Sighting | None = blocker
        while ahead and ahead is not sighting:
            ahead = ahead.blocker
        if not ahead:
            sighting.blocker = blocker
            blocker.followers.append((self, sighting))
        return not ahead

    def next_ripe(self) -> Sighting | None:
        while self._ripe and self._ripe[0][2] != self._ripe[0][3].turn:
            heapq.heappop(self._ripe)
        return self._ripe[0][3] if self._ripe else None

    def take_ripe(self, most: int, most_bytes: int) -> list[Sighting]:
        """In order of arrival, then of name, and all from one folder."""
        group: list[Sighting] = []
        while len(group) < most and most_bytes > 0 and (sighting := self.next_ripe()):
            if group and sighting.folder != group[0].folder:
                break
            heapq.heappop(self._ripe)
            group.append(sighting)
            most_bytes -= sighting.signature[1]
        return group

    def _ripen(self, turns: list[tuple[Sighting, int]]) -> None:
        for sighting, turn in turns:
            if sighting.turn == turn:
                heapq.heappush(
                    self._ripe, (sighting.arrived, natural(sighting.name), turn, sighting)
                )
