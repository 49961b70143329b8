"""The alerts that are owed, what has had its alert already, and the outbox."""

from typing import NamedTuple

from spoold.model.task import Task
from spoold.store.database import Database

_TO = "sender = ? AND address = ? AND held_for IS NULL"  # one recipient's mail that may be sent
_REPORTS_FIRST = "ORDER BY body = '', id"


class Alert(NamedTuple):
    id: int
    task: int
    state: str
    reason: str


class Recipient(NamedTuple):
    sender: int  # whom sendmail runs as
    address: str


class Message(NamedTuple):
    subject: str
    body: str


class Streak(NamedTuple):
    """The failures of one name and user since its last success, as one address knows of them."""

    failures: int = 0
    mailed_at: float = 0.0


def add(db: Database, task: Task) -> None:
    db.insert("alerts", (None, task.id, task.state, task.reason or ""))


def owed(db: Database, limit: int) -> list[Alert]:
    return [*map(Alert._make, db.rows("SELECT * FROM alerts ORDER BY id LIMIT ?", limit))]


def owed_tasks(db: Database) -> list[int]:
    return db.column("SELECT task FROM alerts")


def remove(db: Database, alert: Alert) -> None:
    db.run("DELETE FROM alerts WHERE id = ?", alert.id)


def alarms(db: Database) -> list[str]:
    return db.column("SELECT subject FROM alarms")


def add_alarm(db: Database, subject: str) -> bool:
    """Record that a trouble has had its alert. Return False if it had one already."""
    return bool(db.change("INSERT OR IGNORE INTO alarms VALUES (?)", subject))


def remove_alarm(db: Database, subject: str) -> None:
    db.run("DELETE FROM alarms WHERE subject = ?", subject)


def streaks(db: Database, run: Task) -> dict[str, Streak]:
    """Return the streaks of a run's name and user, by address."""
    sql = "SELECT address, failures, mailed_at FROM streaks WHERE name = ? AND uid = ?"
    return {address: Streak(*rest) for address, *rest in db.rows(sql, run.name, run.uid)}


def save_streak(db: Database, run: Task, address: str, streak: Streak) -> None:
    db.run("REPLACE INTO streaks VALUES (?, ?, ?, ?, ?)", run.name, run.uid, address, *streak)


def remove_streaks(db: Database, run: Task) -> None:
    db.run("DELETE FROM streaks WHERE name = ? AND uid = ?", run.name, run.uid)


def add_mail(db: Database, to: Recipient, mail: Message, now: float, held_for: int | None) -> None:
    db.insert("outbox", (None, *to, now, *mail, held_for, None))


def tasks_with_held_mail(db: Database) -> list[int]:
    return db.column("SELECT DISTINCT held_for FROM outbox WHERE held_for IS NOT NULL")


def release_held_mail(db: Database, task_id: int) -> list[Recipient]:
    """Let the mail about a task be sent, and return to whom."""
    rows = db.rows("SELECT sender, address FROM outbox WHERE held_for = ?", task_id)
    db.run("UPDATE outbox SET held_for = NULL WHERE held_for = ?", task_id)
    return [*map(Recipient._make, rows)]


def remove_held_mail(db: Database, task_id: int) -> None:
    db.run("DELETE FROM outbox WHERE held_for = ?", task_id)


def recipients(db: Database) -> set[Recipient]:
    """Return those who have mail that is not held."""
    rows = db.rows("SELECT DISTINCT sender, address FROM outbox WHERE held_for IS NULL")
    return {*map(Recipient._make, rows)}


def in_transit(db: Database) -> dict[int, Recipient]:
    """Return whom each hook is sending mail to."""
    rows = db.rows("SELECT DISTINCT hook, sender, address FROM outbox WHERE hook IS NOT NULL")
    return {hook: Recipient(*to) for hook, *to in rows}


def unsent(db: Database, to: Recipient, limit: int) -> list[Message]:
    """Return the messages of the next mail, or the first of them."""
    sql = f"SELECT subject, body FROM outbox WHERE {_TO} AND hook IS NULL {_REPORTS_FIRST} LIMIT ?"
    return [*map(Message._make, db.rows(sql, *to, limit))]


def sent(db: Database, to: Recipient) -> list[Message]:
    """Return the messages that were handed to sendmail."""
    sql = f"SELECT subject, body FROM outbox WHERE {_TO} AND hook IS NOT NULL {_REPORTS_FIRST}"
    return [*map(Message._make, db.rows(sql, *to))]


def count_unsent(db: Database, to: Recipient, limit: int = -1) -> int:
    rows = f"SELECT 1 FROM outbox WHERE {_TO} AND hook IS NULL LIMIT ?"
    return int(db.value(f"SELECT count(*) FROM ({rows})", *to, limit))


def set_hook(db: Database, to: Recipient, hook: int | None, limit: int = -1) -> None:
    first = f"SELECT id FROM outbox WHERE {_TO} {_REPORTS_FIRST} LIMIT ?"
    db.run(f"UPDATE outbox SET hook = ? WHERE id IN ({first})", hook, *to, limit)


def remove_sent(db: Database, to: Recipient) -> None:
    db.run(f"DELETE FROM outbox WHERE {_TO} AND hook IS NOT NULL", *to)


def remove_mail_before(db: Database, to: Recipient, moment: float) -> int:
    """Remove a recipient's old messages, and return how many there were."""
    return db.change(f"DELETE FROM outbox WHERE {_TO} AND written_at < ?", *to, moment)


def copy_mail(db: Database, old: Recipient, new: Recipient) -> None:
    db.run(
        f"""INSERT INTO outbox (sender, address, written_at, subject, body)
            SELECT ?, ?, written_at, subject, body FROM outbox WHERE {_TO} ORDER BY id""",
        *(*new, *old),
    )
