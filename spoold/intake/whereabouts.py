"""Telling where a hot folder's file is now."""

import os

from spoold.store import data_files
from spoold.store.database import Database


def of_task(db: Database, task_id: int) -> str | None:
    """Return the path of a task's data file, or None if it has been deleted or moved elsewhere."""
    file = data_files.of_task(db, task_id)
    paths = (file.path, file.place) if file else ()
    return next((path for path in paths if path and os.path.lexists(path)), None)


def why_gone(db: Database, task_id: int) -> str:
    """Say what is known of a task's data file that `of_task` does not find."""
    if not (file := data_files.of_task(db, task_id)):
        return "this task has no file"
    if file.stage in ("leaving", "left") and not file.place:
        return 'its file was deleted, by done = "delete", or moved by its handler'
    where = f"no longer at {file.place}" if file.place not in (None, file.path) else "gone"
    return f"its file is {where}: it has been moved or removed since spoold last had it"
