"""The options `delay` and `at`, and the pause before a retry: a task waits for a time."""

from spoold.model.schedule import Wait
from spoold.model.task import Task
from spoold.reporting import text
from spoold.scheduler.reasons import PIECE, Hold
from spoold.store import tasks
from spoold.store.database import Database

SPAN, MOMENT = "delay", "at"  # the causes; only a span moves when the clock is set


class Delay(Hold):
    """Holds a task until its `not_before`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def check(self, task: Task, now: float) -> Wait | None:
        if not task.not_before or task.not_before <= now:
            return None
        cause = task.hold
        if cause not in (SPAN, MOMENT):
            cause = MOMENT if "at" in tasks.spec(self._db, task).options else SPAN
        what = "its next attempt is delayed" if task.attempts else "it is delayed"
        return Wait(cause, f"{what} {text.until(task.not_before, now)}", task.not_before)

    def due(self, now: float) -> list[Task]:
        return tasks.due(self._db, now, PIECE)

    def next_due(self, now: float) -> float | None:
        return tasks.next_due(self._db)
