"""The reports that are yet to be mailed."""

from typing import NamedTuple

from spoold.store.database import Database

_THEIRS = "sender = ? AND address = ? AND unless IS NULL"


class Recipient(NamedTuple):
    sender: int  # whom sendmail runs as
    address: str


class Letter(NamedTuple):
    subject: str
    report: str


def add(db: Database, to: Recipient, letter: Letter, now: float, unless: int | None) -> None:
    """Store a letter. With the id of a task as `unless`, it is held until `release`."""
    db.insert("letters", (None, *to, now, *letter, unless, None))


def held(db: Database) -> list[int]:
    return db.column("SELECT DISTINCT unless FROM letters WHERE unless IS NOT NULL")


def release(db: Database, task_id: int) -> list[Recipient]:
    """Let a task's letters be sent, and return to whom."""
    rows = db.rows("SELECT sender, address FROM letters WHERE unless = ?", task_id)
    db.run("UPDATE letters SET unless = NULL WHERE unless = ?", task_id)
    return [*map(Recipient._make, rows)]


def drop_held(db: Database, task_id: int) -> None:
    db.run("DELETE FROM letters WHERE unless = ?", task_id)


def recipients(db: Database) -> list[Recipient]:
    """Return those who have letters that are not held."""
    rows = db.rows("SELECT DISTINCT sender, address FROM letters WHERE unless IS NULL")
    return [*map(Recipient._make, rows)]


def in_transit(db: Database) -> dict[int, Recipient]:
    """Return whom each hook is sending letters to."""
    rows = db.rows("SELECT DISTINCT hook, sender, address FROM letters WHERE hook IS NOT NULL")
    return {hook: Recipient(*to) for hook, *to in rows}


def unsent(db: Database, to: Recipient, limit: int) -> list[Letter]:
    sql = f"SELECT subject, report FROM letters WHERE {_THEIRS} AND hook IS NULL ORDER BY id"
    return [*map(Letter._make, db.rows(f"{sql} LIMIT ?", *to, limit))]


def count_unsent(db: Database, to: Recipient, limit: int = -1) -> int:
    rows = f"SELECT 1 FROM letters WHERE {_THEIRS} AND hook IS NULL LIMIT ?"
    return int(db.value(f"SELECT count(*) FROM ({rows})", *to, limit))


def set_hook(db: Database, to: Recipient, hook: int | None) -> None:
    db.run(f"UPDATE letters SET hook = ? WHERE {_THEIRS}", hook, *to)


def remove_sent(db: Database, to: Recipient) -> None:
    db.run(f"DELETE FROM letters WHERE {_THEIRS} AND hook IS NOT NULL", *to)


def remove_older(db: Database, to: Recipient, written_before: float) -> int:
    """Remove a recipient's old letters, and return how many there were."""
    db.run(f"DELETE FROM letters WHERE {_THEIRS} AND written < ?", *to, written_before)
    return int(db.value("SELECT changes()"))


def copy(db: Database, old: Recipient, new: Recipient) -> None:
    columns = "written, subject, report"
    db.run(
        f"INSERT INTO letters (sender, address, {columns})"
        f" SELECT ?, ?, {columns} FROM letters WHERE {_THEIRS} ORDER BY id",
        *(*new, *old),
    )
