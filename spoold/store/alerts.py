"""Failures that nobody has been told of yet."""

from typing import NamedTuple

from spoold.model.task import Task
from spoold.store.database import Database


class Alert(NamedTuple):
    id: int
    task: int
    state: str
    reason: str


def add(db: Database, task: Task) -> None:
    db.insert("alerts", (None, task.id, task.state, task.reason))


def waiting(db: Database, limit: int) -> list[Alert]:
    return [*map(Alert._make, db.rows("SELECT * FROM alerts ORDER BY id LIMIT ?", limit))]


def remove(db: Database, alert: Alert) -> None:
    db.run("DELETE FROM alerts WHERE id = ?", alert.id)
