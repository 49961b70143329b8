"""The rows that say how much output each ended attempt has on disk."""

import re
from typing import NamedTuple

from spoold.store.database import Database

_PIECE = 200
_ONE = "WHERE task = ? AND attempt = ?"
# A runner of 0.2.0 that has outlived an upgrade reports a loss only in its note.
_LOSS_IN_NOTE = re.compile(r"(?:^|; )some of its output could not be kept: ([^;]+)")


class Fate(NamedTuple):
    """What became of an attempt's output. All are None if it is whole."""

    lost: str | None  # these two as in `Result`
    shortened: str | None
    removed_by: str | None


def total(db: Database) -> int:
    return int(db.value("SELECT size FROM output_total"))


def save(db: Database, task: int, attempt: int, size: int) -> None:
    """Store the size of an attempt's output, if the attempt has ended."""
    if not size:
        db.run(f"DELETE FROM outputs {_ONE} AND removed_by IS NULL", task, attempt)
        return
    db.run(
        """INSERT INTO outputs SELECT task, number, state != 'succeeded', ended_at, ?, NULL
               FROM attempts WHERE task = ? AND number = ? AND ended_at IS NOT NULL
           ON CONFLICT (task, attempt) DO UPDATE SET size = excluded.size""",
        *(size, task, attempt),
    )


def unmeasured(db: Database) -> list[tuple[int, int]]:
    """Return some of the attempts whose output has no size yet."""
    sql = "SELECT task, attempt FROM outputs INDEXED BY unmeasured WHERE size IS NULL LIMIT ?"
    return db.rows(sql, _PIECE)


def first_to_go(db: Database, spare: int) -> list[tuple[int, int, int]]:
    """Return some attempts and their sizes, and `spare` more: successes first, oldest first."""
    return db.rows(
        "SELECT task, attempt, size FROM outputs INDEXED BY evictable WHERE size > 0"
        " ORDER BY failed, ended_at LIMIT ?",
        _PIECE + spare,
    )


def between(db: Database, first: int, last: int) -> list[tuple[int, int]]:
    """Return some of the attempts of this range of tasks that still have output."""
    return db.rows(
        "SELECT task, attempt FROM outputs WHERE task BETWEEN ? AND ? AND size IS NOT 0 LIMIT ?",
        *(first, last, _PIECE),
    )


def mark_removed(db: Database, task: int, attempt: int, by: str) -> None:
    db.run(f"UPDATE outputs SET size = 0, removed_by = ? {_ONE}", by, task, attempt)


def fate(db: Database, task: int, attempt: int) -> Fate:
    row = db.one(
        "SELECT output_lost, output_shortened, removed_by, note FROM attempts LEFT JOIN outputs"
        " ON outputs.task = attempts.task AND attempt = number"
        " WHERE attempts.task = ? AND number = ?",
        *(task, attempt),
    )
    if not row:
        return Fate(None, None, "prune")
    lost, shortened, removed_by, note = row
    if not lost and (match := _LOSS_IN_NOTE.search(note or "")):
        lost = match[1]
    return Fate(lost, shortened, removed_by)
