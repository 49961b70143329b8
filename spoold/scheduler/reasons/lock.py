"""The option `lock`: tasks that have a lock in common run one at a time, in order.

A task joins the line of each of its locks once nothing else holds it, and is ready when it is
first in all of them and none is held. All lines share one order, so they cannot deadlock. A task
whose queue is closed holds up nobody, and one that a running task waits for may pass the line.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from spoold.model.schedule import Wait
from spoold.model.task import Event, Task
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import PIECE, Hold
from spoold.store import locks
from spoold.store.locks import Lock

CAUSE = "lock"


class Locks(Hold):
    """Holds a task while another has one of its locks, or is ahead of it in a lock's line."""

    follows = ("started", "deferred", "postponed", "ended")

    def __init__(
        self,
        ledger: Ledger,
        is_closed: Callable[[str, float], object],
        is_awaited: Callable[[Task], bool],
    ) -> None:
        self._ledger = ledger
        self._db = db = ledger.db
        self._is_closed = is_closed
        self._is_awaited = is_awaited
        self._changed = db.cached(lambda: set(locks.wanted(db)))  # their first may be ready now
        # By queue: the locks that are kept free for a task of that queue, while it stays open.
        self._reserved: defaultdict[str, set[Lock]] = defaultdict(set)

    def reach(self, task: Task) -> None:
        if task.locks and task.kind != "batch":
            locks.enter(self._db, task)

    def check(self, task: Task, now: float) -> Wait | None:
        if not task.locks or task.kind == "batch":
            return None
        holders = self._ledger.occupancy().holders
        for lock in locks.of(task):
            if holder := holders.get(lock):
                return Wait(CAUSE, f'it needs the lock "{lock[1]}", which {holder.label} holds')
        for lock in () if self._is_awaited(task) else locks.of(task):
            if first := min(self._ahead(task, lock, now), default=None):
                self._reserved[first.queue].add(lock)
                return Wait(CAUSE, f'it needs the lock "{lock[1]}", and task {first.task} is first')
        return None

    def affected(self, event: Event) -> tuple[()]:
        if event.task.locks:
            self.leave(event.task)
        return ()

    def leave(self, task: Task) -> None:
        """Take a task out of its lines, so that those behind it move up."""
        locks.leave(self._db, task)
        self._changed().update(locks.of(task))

    def due(self, now: float) -> Iterator[Task]:
        changed, holders = self._look_again(now), self._ledger.occupancy().holders
        for lock in [changed.pop() for _ in range(min(len(changed), PIECE))]:
            if lock not in holders:
                yield from (self._ledger.task(head.task) for head in locks.heads(self._db, lock))

    def next_due(self, now: float) -> float | None:
        return now if self._look_again(now) else None

    def _ahead(self, task: Task, lock: Lock, now: float) -> Iterator[locks.Entry]:
        for head in locks.heads(self._db, lock):
            if head < locks.entry(task) and (
                head.queue == task.queue or not self._is_closed(head.queue, now)
            ):
                yield head

    def _look_again(self, now: float) -> set[Lock]:
        changed = self._changed()
        for queue, kept in list(self._reserved.items()):
            if self._is_closed(queue, now):
                changed |= kept
                del self._reserved[queue]
        return changed
