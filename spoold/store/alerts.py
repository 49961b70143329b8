"""Failures that `on_failure` has yet to hear of."""

from typing import NamedTuple

from spoold.store.database import Database


class Alert(NamedTuple):
    id: int
    task: int
    state: str
    reason: str
    token: str | None
    handle: str | None


def started(db: Database) -> list[Alert]:
    return [*map(Alert._make, db.rows("SELECT * FROM alerts WHERE token IS NOT NULL"))]


def waiting(db: Database, limit: int) -> list[Alert]:
    rows = db.rows("SELECT * FROM alerts WHERE token IS NULL ORDER BY id LIMIT ?", limit)
    return [*map(Alert._make, rows)]


def save(db: Database, alert: Alert) -> None:
    db.run(
        "UPDATE alerts SET token = ?, seat = ? WHERE id = ?", alert.token, alert.handle, alert.id
    )


def remove(db: Database, alert: Alert) -> None:
    db.run("DELETE FROM alerts WHERE id = ?", alert.id)
