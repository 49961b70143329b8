"""Telling where a hot folder's file is now."""

import os

from spoold.store import data_files
from spoold.store.database import Database
from spoold.system import mounts


def of_task(db: Database, task_id: int) -> str | None:
    """Return the path of a task's data file, or None if it has been deleted or moved elsewhere.

    A mount that may hang is not asked. There, it is the path that the file was last put at.
    """
    if not (file := data_files.of_task(db, task_id)):
        return None
    paths = [path for path in (file.path, file.place) if path]
    if not mounts.may_hang(*paths):
        return next(filter(os.path.lexists, paths), None)
    if file.stage == "missing":
        return None
    return file.place if file.stage in ("left", "returning") else file.path


def why_gone(db: Database, task_id: int) -> str:
    """Say what is known of a task's data file that `of_task` does not find."""
    if not (file := data_files.of_task(db, task_id)):
        return "this task has no file"
    if file.stage in ("leaving", "left") and not file.place:
        return 'its file was deleted, by done = "delete", or moved by its handler'
    where = f"no longer at {file.place}" if file.place not in (None, file.path) else "gone"
    return f"its file is {where}: it has been moved or removed since spoold last had it"
