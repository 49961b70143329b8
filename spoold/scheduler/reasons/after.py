"""The option `after`: a task waits until others have succeeded."""

from spoold.model.schedule import Wait
from spoold.model.task import Event, Skip, Task
from spoold.scheduler.reasons import Hold
from spoold.store import dependencies
from spoold.store.database import Database

CAUSE = "after"

_NAMED = 5


class After(Hold):
    """Holds a task that was queued with this cause, until all that it needs has succeeded."""

    follows = ("ended",)

    def __init__(self, db: Database) -> None:
        self._db = db

    def check(self, task: Task, now: float) -> Wait | Skip | None:
        if task.hold != CAUSE or not (unmet := dependencies.unmet(self._db, task.id, _NAMED + 1)):
            return None
        if unmet[0].ended_at:
            culprit = f"{unmet[0].label}, which ended as {unmet[0].state}"
            return Skip("after", f"it was to run after {culprit}")
        names = ", ".join(each.label for each in unmet[:_NAMED])
        return Wait(CAUSE, f"it is to run after {names}{', ...' if unmet[_NAMED:] else ''}")

    def affected(self, event: Event) -> list[Task]:
        return [t for t in dependencies.dependents(self._db, event.task.id) if t.hold == CAUSE]
