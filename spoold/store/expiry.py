"""Dropping old history."""

from collections.abc import Container

from spoold.store import batches, tasks
from spoold.store.database import Database

_PIECE = 200

_NEEDED = """EXISTS (SELECT 1 FROM dependencies CROSS JOIN tasks AS later ON later.id = task
    WHERE needs BETWEEN tasks.id AND tasks.id + coalesce(total, 0) AND later.ended_at IS NULL)"""


def expired(db: Database, queue: str, before: float, watched: Container[int]) -> list[int]:
    """The next piece to remove. A batch goes as one, and its own row last."""
    old = db.column(
        f"""SELECT tasks.id FROM tasks INDEXED BY ended LEFT JOIN batches USING (id)
            WHERE queue = ? AND ended_at < ? AND batch IS NULL AND NOT {_NEEDED}
                AND NOT EXISTS (SELECT 1 FROM alerts WHERE task = tasks.id)
            ORDER BY ended_at LIMIT ?""",
        *(queue, before, _PIECE),
    )
    piece: list[int] = []
    for task in filter(None, (tasks.get(db, each) for each in old if each not in watched)):
        if task.kind == "batch":
            last = task.id + batches.size(db, task)
            sql = "SELECT id FROM tasks WHERE id > ? AND id <= ? LIMIT ?"
            piece += db.column(sql, task.id, last, _PIECE - len(piece))
        if len(piece) >= _PIECE:
            break
        piece.append(task.id)
    return piece


def remove(db: Database, piece: list[int]) -> None:
    for task_id in piece:
        tasks.remove(db, task_id)
