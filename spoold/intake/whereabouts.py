"""Telling where a hot folder's file is now."""

import os

from spoold.store import data_files
from spoold.store.database import Database


def of_task(db: Database, task_id: int) -> str | None:
    """Return the path of a task's data file, or None if it has been deleted or moved elsewhere."""
    file = data_files.of_task(db, task_id)
    paths = (file.path, file.place) if file else ()
    return next((path for path in paths if path and os.path.lexists(path)), None)
