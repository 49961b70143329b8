"""The rows that say how far each batch has come, and the questions about its tasks."""

from enum import IntEnum
from typing import NamedTuple

from spoold.model.task import SkipCause, Task
from spoold.store import tasks
from spoold.store.database import Database

_UNFINISHED = "tasks INDEXED BY unfinished WHERE batch = ? AND ended_at IS NULL"
_UNSUCCESSFUL = "tasks INDEXED BY unsuccessful WHERE batch = ? AND reason IS NOT NULL"


class Reopening(IntEnum):
    """Which tasks of a batch are being queued again."""

    NONE = 0
    UNSUCCESSFUL = 1
    SKIPPED = 2


class Progress(NamedTuple):
    id: int
    total: int
    keep_going: bool
    loaded: int = 0
    ended: int = 0  # triggers keep this and the next
    succeeded: int = 0
    reopening: int = Reopening.NONE
    final_state: str | None = None
    why: str | None = None
    concluded: bool = False
    skipped_for: SkipCause | None = None  # if `final_state` is "skipped"


def add(db: Database, progress: Progress) -> None:
    """Store a new batch's row, and set aside the ids of its tasks."""
    db.insert("batches", progress)
    db.run("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'tasks'", progress.total)


def progress(db: Database, batch_id: int) -> Progress:
    return Progress._make(db.rows("SELECT * FROM batches WHERE id = ?", batch_id)[0])


def update(db: Database, batch_id: int, **columns: object) -> None:
    settings = ", ".join(f"{column} = ?" for column in columns)
    db.run(f"UPDATE batches SET {settings} WHERE id = ?", *columns.values(), batch_id)


def unconcluded(db: Database) -> list[Progress]:
    rows = db.rows("SELECT * FROM batches INDEXED BY open WHERE NOT concluded")
    return [*map(Progress._make, rows)]


def size(db: Database, task: Task) -> int:
    """Return how many of the ids that follow a task's are those of its own tasks."""
    return progress(db, task.id).total if task.kind == "batch" else 0


def current_stage(db: Database, batch_id: int) -> int | None:
    stage: int | None = db.value(f"SELECT min(stage) FROM {_UNFINISHED}", batch_id)
    return stage


def queued(db: Database, batch_id: int, limit: int) -> list[Task]:
    return tasks.select(db, f"{_UNFINISHED} AND state = 'queued' LIMIT ?", batch_id, limit)


def queued_between(db: Database, first: int, last: int) -> list[Task]:
    return tasks.select(db, "tasks WHERE id BETWEEN ? AND ? AND state = 'queued'", first, last)


def unsuccessful_between(db: Database, first: int, last: int, limit: int) -> list[Task]:
    """Return the first tasks in a range of ids that ended without success. A batch is no task."""
    rest = "tasks WHERE id BETWEEN ? AND ? AND reason IS NOT NULL AND kind != 'batch'"
    return tasks.select(db, f"{rest} ORDER BY id LIMIT ?", first, last, limit)


def released(db: Database, batch_id: int, limit: int) -> list[Task]:
    """Return the queued tasks of the current stage that no longer wait for their stage."""
    return tasks.select(
        db,
        f"{_UNFINISHED} AND stage = ? AND state = 'queued' AND hold IS NOT 'stage' LIMIT ?",
        *(batch_id, current_stage(db, batch_id), limit),
    )


def staged(db: Database, batch_id: int, stage: int, limit: int) -> list[Task]:
    """Return the tasks that wait for this stage to begin."""
    rest = "tasks INDEXED BY staged WHERE batch = ? AND stage = ? AND hold = 'stage' LIMIT ?"
    return tasks.select(db, rest, batch_id, stage, limit)


def unsuccessful(db: Database, batch_id: int, limit: int, state: str | None = None) -> list[Task]:
    rest = f"{_UNSUCCESSFUL} AND state = coalesce(?, state) ORDER BY stage, id LIMIT ?"
    return tasks.select(db, rest, batch_id, state, limit)
