"""Finding the history that may be removed, a piece at a time."""

import json
from collections.abc import Container

from spoold.store import batches, tasks
from spoold.store.database import Database

PIECE = 200

# An ended task or batch that no unfinished task depends on, and of which no alert is yet to go out.
_REMOVABLE = """ended_at IS NOT NULL AND batch IS NULL
    AND NOT EXISTS (SELECT 1 FROM dependencies CROSS JOIN tasks AS later ON later.id = task
        WHERE needs BETWEEN tasks.id AND tasks.id + coalesce(total, 0) AND later.ended_at IS NULL)
    AND NOT EXISTS (SELECT 1 FROM alerts WHERE task = tasks.id)"""
_ENDED = "FROM tasks INDEXED BY ended WHERE ended_at IS NOT NULL AND batch IS NULL"


def oldest_by_queue(db: Database) -> list[tuple[str, float]]:
    """Return each queue that has history, and when its oldest task ended."""
    return db.rows(
        f"""WITH RECURSIVE queues (found) AS (
                SELECT min(queue) {_ENDED}
                UNION ALL
                SELECT (SELECT min(queue) {_ENDED} AND queue > found) FROM queues
                WHERE found IS NOT NULL)
            SELECT found, (SELECT min(ended_at) {_ENDED} AND queue = found) FROM queues
            WHERE found IS NOT NULL"""
    )


def expired(db: Database, queue: str, before: float, watched: Container[int]) -> list[int]:
    """Return the next piece to remove of a queue's tasks that ended before this time."""
    old = db.column(
        f"""SELECT tasks.id FROM tasks INDEXED BY ended LEFT JOIN batches USING (id)
            WHERE queue = ? AND ended_at < ? AND {_REMOVABLE} ORDER BY ended_at LIMIT ?""",
        *(queue, before, PIECE),
    )
    return _piece(db, old, watched)


def removable(db: Database, ids: list[int], watched: Container[int]) -> list[int]:
    """Return the next piece to remove of these tasks."""
    found = db.column(
        f"""SELECT tasks.id FROM json_each(?) CROSS JOIN tasks ON tasks.id = value
            LEFT JOIN batches ON batches.id = tasks.id WHERE {_REMOVABLE}""",
        json.dumps(ids),
    )
    return _piece(db, found, watched)


def remove(db: Database, piece: list[int]) -> None:
    for task_id in piece:
        tasks.remove(db, task_id)


def _piece(db: Database, ids: list[int], watched: Container[int]) -> list[int]:
    """Return the first rows of these tasks. A batch goes as one, and its own row last."""
    piece: list[int] = []
    for task in filter(None, (tasks.get(db, each) for each in ids if each not in watched)):
        if task.kind == "batch":
            last = task.id + batches.size(db, task)
            sql = "SELECT id FROM tasks WHERE id > ? AND id <= ? LIMIT ?"
            piece += db.column(sql, task.id, last, PIECE - len(piece))
        if len(piece) >= PIECE:
            break
        piece.append(task.id)
    return piece
