"""A task of a hot folder that is retried waits until its file is back from `failed`."""

from spoold.model.schedule import Wait
from spoold.model.task import Skip, Task
from spoold.scheduler.reasons import Hold
from spoold.store import data_files
from spoold.store.database import Database

CAUSE = "file"


class FileAway(Hold):
    """Intake moves the file, and then has the task checked again."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def check(self, task: Task, now: float) -> Wait | Skip | None:
        file = data_files.of_task(self._db, task.id) if task.kind == "data" else None
        if not file or file.stage == "claimed":
            return None
        if file.stage == "missing":
            where = f"no longer at {file.place}" if file.place else "gone"
            return Skip("file", f"its file is {where}. Drop it again")
        return Wait(CAUSE, "its file is yet to be moved back into its queue's hot folder")
