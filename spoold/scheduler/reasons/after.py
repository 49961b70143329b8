"""The option `after`: a task waits until others have succeeded."""

from spoold.model.schedule import Wait
from spoold.model.task import Event, State, Task
from spoold.scheduler.reasons import Hold, Skip
from spoold.store import dependencies
from spoold.store.database import Database

CAUSE = "after"

_SKIPPED = "it was to run after "  # part of the stored format: `has_skipped` goes by it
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
            return Skip(f"{_SKIPPED}{unmet[0].label}, which ended as {unmet[0].state}")
        names = ", ".join(each.label for each in unmet[:_NAMED])
        return Wait(CAUSE, f"it is to run after {names}{', ...' if unmet[_NAMED:] else ''}")

    def affected(self, event: Event) -> list[Task]:
        return [t for t in dependencies.dependents(self._db, event.task.id) if t.hold == CAUSE]


def has_skipped(task: Task) -> bool:
    """Tell whether a task was skipped because something that it needs did not succeed."""
    return task.state == State.SKIPPED and (task.reason or "").startswith(_SKIPPED)
