"""What keeps a queued task from being ready: other tasks, a time, or its batch."""

import time
from functools import partial

from spoold.model.task import Hold, State, Task
from spoold.store import tasks
from spoold.store.batches import PIECE, Batches
from spoold.store.tasks import Tasks

_TIMED = "(hold = 'delay' OR hold = 'at')"
_CLOCK_STEP = 1.0


class Holds:
    def __init__(self, rows: Tasks) -> None:
        self._rows = rows
        self._db = rows.db
        self.batches = Batches(rows, self.follow_up)
        self._clock_offset = _clock_offset()

    def advance(self, now: float) -> float | None:
        """Release what is due, and move batches on. Returns when to do so again."""
        timed = f"tasks INDEXED BY timed WHERE {_TIMED}"
        due: float | None = self._db.value(f"SELECT min(not_before) FROM {timed}")
        if due is not None and due <= now:
            for task in tasks.select(self._db, f"{timed} AND not_before <= ? LIMIT ?", now, PIECE):
                self._hold(task, None)
        self.batches.advance(now)
        return now if self.batches.restless else due

    def follow_clock(self) -> None:
        """A delay is a span of time, so it moves when the clock is set. An `at` stays."""
        before, offset = self._clock_offset, _clock_offset()
        if abs(offset - before) > _CLOCK_STEP:
            self._db.run(
                "UPDATE tasks INDEXED BY timed SET not_before = not_before + ?"
                f" WHERE {_TIMED} AND hold = 'delay'",
                offset - before,
            )
            self._clock_offset = offset
            self._db.on_rollback(partial(setattr, self, "_clock_offset", before))

    def dismiss(self, task: Task, state: State, reason: str, now: float) -> None:
        """End a queued task, or all that is queued of a batch."""
        if task.kind == "batch":
            self.batches.doom(task, state, reason)
        else:
            self.follow_up(self._rows.end(task, (state, reason), now), now)

    def follow_up(self, ended: Task, now: float) -> None:
        if ended.batch:
            self.batches.stir(ended.batch)
        self.review(self._dependents(ended), now)

    def review(self, waiting: list[Task], now: float) -> None:
        """Decide what holds each task. A skip passes down a chain of any length."""
        skipped: set[int] = set()
        for task in waiting:  # grows as it is walked
            if task.id in skipped:
                continue
            unmet = tasks.select(
                self._db,
                "dependencies CROSS JOIN tasks ON id = needs WHERE task = ?"
                " AND state != 'succeeded' ORDER BY ended_at IS NULL LIMIT 1",
                task.id,
            )
            if not unmet or not unmet[0].ended_at:
                self._hold(task, "after" if unmet else self._timed_hold(task, now))
                continue
            skipped.add(task.id)
            reason = f"it was to run after {unmet[0].label}, which ended as {unmet[0].state}"
            if task.kind == "batch":
                self.batches.doom(task, State.SKIPPED, reason)
            else:
                waiting += self._dependents(self._rows.end(task, (State.SKIPPED, reason), now))

    def _dependents(self, task: Task) -> list[Task]:
        return tasks.select(
            self._db,
            "dependencies CROSS JOIN tasks ON id = task WHERE needs = ? AND hold = 'after'",
            task.id,
        )

    def _timed_hold(self, task: Task, now: float) -> Hold | None:
        if not task.not_before or task.not_before <= now:
            return None
        return "at" if "at" in tasks.spec(self._db, task).options else "delay"

    def _hold(self, task: Task, hold: Hold | None) -> None:
        self._rows.hold(task, hold)
        if task.kind == "batch":
            self.batches.stir(task.id)


def _clock_offset() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
