"""Where the files of hot folders are, and where they are going."""

import os
from typing import Literal, NamedTuple

from spoold.store import tasks
from spoold.store.database import Database, Row

Stage = Literal[
    "taking",  # it is being renamed to `path`, and has no task yet
    "claimed",  # it lies at `path`, for its handler
    "leaving",  # its task has ended, and it is on its way to `place`
    "left",
    "returning",  # its task is to be retried, and it is on its way back from `place`
    "missing",  # it was to return, and cannot
]


class DataFile(NamedTuple):
    token: str  # the name of the directory that holds it while it is claimed
    queue: str
    name: str  # its path within the spool
    path: str  # what its handler gets as $1
    stage: Stage = "taking"
    task: int | None = None
    place: str | None = (
        None  # in `done` or `failed`; none if deleted; `path` if it was lost sight of
    )
    inode: str | None = None  # of the file that was found fit for the handler, if one was


def save(db: Database, file: DataFile) -> None:
    """Store a file's row. An earlier file that had the same place has been removed from there."""
    name, path = os.fsencode(file.name), os.fsencode(file.path)
    if place := file.place and os.fsencode(file.place):
        db.run(
            "UPDATE data_files SET place = path WHERE place = ? AND token != ?", place, file.token
        )
    db.run(
        "INSERT INTO data_files VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
        " ON CONFLICT (token) DO UPDATE"
        " SET queue = ?2, path = ?4, stage = ?5, task = ?6, place = ?7",
        *(file.token, file.queue, name, path, file.stage, file.task, place, file.inode),
    )


def relocate(db: Database, file: DataFile) -> None:
    """Store a file's row with a new path, which its task's handler then gets."""
    save(db, file)
    if (task := tasks.get(db, file.task or 0)) and (spec := tasks.spec(db, task)).argv:
        tasks.set_spec(db, task.id, spec._replace(argv=[*spec.argv[:-1], file.path]))


def remove(db: Database, token: str) -> None:
    db.run("DELETE FROM data_files WHERE token = ?", token)


def get(db: Database, token: str) -> DataFile | None:
    row = db.one("SELECT * FROM data_files WHERE token = ?", token)
    return _parse(row) if row else None


def not_left(db: Database) -> list[DataFile]:
    return [*map(_parse, db.rows("SELECT * FROM data_files WHERE stage != 'left'"))]


def of_task(db: Database, task_id: int) -> DataFile | None:
    row = db.one("SELECT * FROM data_files WHERE task = ?", task_id)
    return _parse(row) if row else None


def is_reserved(db: Database, place: str) -> bool:
    """Tell whether a file is on its way to this place, or from it."""
    sql = "SELECT 1 FROM data_files WHERE place = ? AND stage IN ('leaving', 'returning')"
    return bool(db.value(sql, os.fsencode(place)))


def under_way(
    db: Database, queue: str, stage: Stage, after: str = "", limit: int = -1
) -> list[DataFile]:
    """Return a queue's files that are being taken or moved, in order of their tokens."""
    rows = db.rows(
        """SELECT * FROM data_files INDEXED BY data_files_due
           WHERE queue = ? AND stage != 'claimed' AND stage != 'left' AND stage = ? AND token > ?
           ORDER BY token LIMIT ?""",
        *(queue, stage, after, limit),
    )
    return [*map(_parse, rows)]


def _parse(row: Row) -> DataFile:
    token, queue, name, path, stage, task, place, inode = row
    place = place and os.fsdecode(place)
    return DataFile(token, queue, os.fsdecode(name), os.fsdecode(path), stage, task, place, inode)
