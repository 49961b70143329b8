"""A batch's stages: a task waits until the stage before its own has ended."""

from spoold.model.schedule import Wait
from spoold.model.task import Task
from spoold.scheduler.reasons import Hold
from spoold.store import batches, tasks
from spoold.store.database import Database

CAUSE = "stage"


class Stage(Hold):
    """Holds the tasks that were queued with this cause. batches.py releases them, in pieces."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def check(self, task: Task, now: float) -> Wait | None:
        if task.hold != CAUSE or not task.batch:
            return None
        stage, batch = batches.current_stage(self._db, task.batch), tasks.get(self._db, task.batch)
        assert batch
        current = f"stage {stage} of {batch.label}"
        return Wait(CAUSE, f"it is in stage {task.stage}, and {current} has not ended")
