"""The ends of tasks that nobody has been told of yet, and the troubles that somebody has."""

from collections.abc import Container
from typing import NamedTuple

from spoold.model.task import Task
from spoold.store.database import Database


class Alert(NamedTuple):
    id: int
    task: int
    state: str
    reason: str


def add(db: Database, task: Task) -> None:
    db.insert("alerts", (None, task.id, task.state, task.reason or ""))


def waiting(db: Database, limit: int) -> list[Alert]:
    return [*map(Alert._make, db.rows("SELECT * FROM alerts ORDER BY id LIMIT ?", limit))]


def owed_among(db: Database, ids: Container[int]) -> list[int]:
    """Return those of these tasks that have an alert waiting. Few tasks ever have."""
    return [task for task in db.column("SELECT task FROM alerts") if task in ids]


def remove(db: Database, alert: Alert) -> None:
    db.run("DELETE FROM alerts WHERE id = ?", alert.id)


def alarms(db: Database) -> list[str]:
    return db.column("SELECT subject FROM alarms")


def add_alarm(db: Database, subject: str) -> bool:
    """Record that a trouble has had its alert, and tell whether that is news."""
    if db.one("SELECT 1 FROM alarms WHERE subject = ?", subject):
        return False
    db.insert("alarms", (subject,))
    return True


def remove_alarm(db: Database, subject: str) -> None:
    db.run("DELETE FROM alarms WHERE subject = ?", subject)
