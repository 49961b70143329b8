"""What the running attempts hold: slots and locks."""

from collections import Counter, defaultdict
from typing import NamedTuple

from spoold.model.task import Attempt, Task
from spoold.store import attempts, locks, tasks
from spoold.store.database import Database
from spoold.store.locks import Lock


class Running(NamedTuple):
    task: Task
    attempt: Attempt


class Occupancy:
    """The attempts that have not ended, in memory. Only the ledger changes it."""

    def __init__(self, db: Database) -> None:
        self.by_token: dict[str, Running] = {}
        self.by_task: dict[int, Running] = {}
        self.taken: Counter[str] = Counter()  # slots, by queue
        self.taken_by: Counter[tuple[str, int]] = Counter()  # slots, by queue and submitter
        self.holders: dict[Lock, Task] = {}
        self._slots: defaultdict[str, set[int]] = defaultdict(set)
        for attempt in attempts.running(db):
            task = tasks.get(db, attempt.task)
            assert task
            self.add(Running(task, attempt))

    def free_slot(self, queue: str) -> int:
        """Return the lowest number, from 1, that no attempt of the queue has."""
        used = self._slots[queue]
        return next(slot for slot in range(1, len(used) + 2) if slot not in used)

    def add(self, running: Running) -> None:
        task, attempt = self.by_token[running.attempt.token] = running
        self.by_task[task.id] = running
        self.taken[task.queue] += attempt.weight
        self.taken_by[task.queue, task.submitter] += attempt.weight
        self._slots[task.queue].add(attempt.slot)
        if task.locks:
            self.holders |= dict.fromkeys(locks.of(task), task)

    def remove(self, token: str) -> Running:
        task, attempt = running = self.by_token.pop(token)
        del self.by_task[task.id]
        self.taken[task.queue] -= attempt.weight
        self.taken_by[task.queue, task.submitter] -= attempt.weight
        self._slots[task.queue].discard(attempt.slot)
        for lock in locks.of(task):
            del self.holders[lock]
        return running
