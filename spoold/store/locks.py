"""The lines of tasks that wait for named locks."""

from collections.abc import Iterator
from typing import NamedTuple

from spoold.model.task import Task
from spoold.store.database import Database

Lock = tuple[int, str]  # a user, and a name of theirs


class Entry(NamedTuple):
    """A task's place in a lock's line. Entries sort in the order of the line."""

    rank: int
    task: int
    queue: str


def of(task: Task) -> list[Lock]:
    return [(task.uid, name) for name in task.lock_names]


def entry(task: Task) -> Entry:
    return Entry(-task.priority, task.id, task.queue)


def enter(db: Database, task: Task) -> None:
    sql = "INSERT OR IGNORE INTO lock_lines (uid, name, rank, task, queue) VALUES (?, ?, ?, ?, ?)"
    for lock in of(task):
        db.run(sql, *lock, *entry(task))


def leave(db: Database, task: Task) -> None:
    for lock in of(task):
        sql = "DELETE FROM lock_lines WHERE (uid, name, rank, task, queue) = (?, ?, ?, ?, ?)"
        db.run(sql, *lock, *entry(task))


def heads(db: Database, lock: Lock) -> Iterator[Entry]:
    """Yield the first of a lock's line in each queue, at the cost of one look-up for each."""
    sql = """SELECT rank, task, queue FROM lock_lines WHERE uid = ? AND name = ? AND queue > ?
             ORDER BY queue, rank, task LIMIT 1"""
    queue = ""
    while row := db.one(sql, *lock, queue):
        yield (head := Entry._make(row))
        queue = head.queue


def wanted(db: Database) -> list[Lock]:
    return db.rows("SELECT DISTINCT uid, name FROM lock_lines")


def needing(db: Database, lock: Lock) -> list[int]:
    """Return all queued tasks and batches that need a lock, whatever else they wait for."""
    return db.column(
        """SELECT id FROM tasks INDEXED BY unfinished WHERE ended_at IS NULL AND uid = ?
           AND instr(char(10) || locks || char(10), char(10) || ? || char(10))
           AND (state = 'queued' OR (SELECT loaded < total FROM batches WHERE id = tasks.id))""",
        *lock,
    )


def count_ahead(db: Database, lock: Lock, place: Entry) -> int:
    sql = "SELECT count(*) FROM lock_lines WHERE uid = ? AND name = ? AND (rank, task) < (?, ?)"
    return int(db.value(sql, *lock, place.rank, place.task))
