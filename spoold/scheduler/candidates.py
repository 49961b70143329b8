"""Finding those of a waiter's tasks that can start, without reading them all in each turn."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush

from spoold.model import schedule
from spoold.model.task import State, Task
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import lock
from spoold.store import batches, locks
from spoold.store.locks import Lock

_Heap = list[tuple[int, int]]  # by `schedule.order`, which ends with the id


class Candidates:
    """Those of the tasks and batches that a waiter wants which may be able to start.

    Each is in a heap of its queue: that of a lock which it was seen to lack, or else of None. One
    that runs or has another hold is dropped when it is seen. `Waits` adds it again when it changes.
    """

    def __init__(self, ledger: Ledger, wanted: Mapping[int, Task]) -> None:
        self._ledger = ledger
        self._wanted = wanted
        self._heaps: defaultdict[tuple[str, Lock | None], _Heap] = defaultdict(list)
        for task in wanted.values():
            self.add(task)

    def add(self, task: Task, lacks: Lock | None = None) -> None:
        if task.id in self._wanted:
            heappush(self._heaps[task.queue, lacks], schedule.order(task))

    def first(self, queue: str, limit: int) -> Iterator[Task]:
        """Yield at least the first `limit` that wait for no more than a slot or a lock's line."""
        for (its_queue, lacks), heap in list(self._heaps.items()):
            if not heap:
                del self._heaps[its_queue, lacks]
            elif its_queue == queue and lacks not in self._ledger.occupancy().holders:
                yield from self._first_of(heap, limit)

    def _first_of(self, heap: _Heap, limit: int) -> set[Task]:
        found: set[Task] = set()
        kept = set()
        while heap and len(found) < limit:
            if (task_id := heappop(heap)[1]) not in self._wanted:
                continue
            task = self._ledger.task(task_id)
            if task.kind == "batch" and not task.hold:
                kept.add(task)
                members = filter(_is_in_line, batches.released(self._ledger.db, task.id, limit))
                found.update(each for each in members if not self._lacked(each))
            elif _is_in_line(task) and (lacks := self._lacked(task)):
                self.add(task, lacks)
            elif _is_in_line(task):
                kept.add(task)
                found.add(task)
        for task in kept:
            heappush(heap, schedule.order(task))
        return found

    def _lacked(self, task: Task) -> Lock | None:
        holders = self._ledger.occupancy().holders
        return next((each for each in locks.of(task) if each in holders), None)


def _is_in_line(task: Task) -> bool:
    return task.state == State.QUEUED and task.hold in (None, lock.CAUSE)
