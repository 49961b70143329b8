"""The tasks that wait because PAM refuses their account."""

from spoold.model.task import Task
from spoold.store import tasks
from spoold.store.database import Database

_HELD = "tasks INDEXED BY refused WHERE hold = 'account'"


def users(db: Database) -> set[int]:
    return set(db.column(f"SELECT DISTINCT uid FROM {_HELD}"))


def of_user(db: Database, uid: int, limit: int) -> list[Task]:
    return tasks.select(db, f"{_HELD} AND uid = ? LIMIT ?", uid, limit)
