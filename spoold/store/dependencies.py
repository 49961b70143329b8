"""Which tasks are to run after which."""

import json
from collections.abc import Collection

from spoold.model.task import Task
from spoold.store import tasks
from spoold.store.database import Database

_NEEDS = "dependencies CROSS JOIN tasks ON id = needs WHERE task = ?"


def add(db: Database, task_id: int, needs: Collection[int]) -> None:
    for needed in set(needs):
        db.insert("dependencies", (task_id, needed))


def unmet(db: Database, task_id: int, limit: int) -> list[Task]:
    """Return what a task needs that has not succeeded, beginning with any that has ended."""
    rest = f"{_NEEDS} AND state != 'succeeded' ORDER BY ended_at IS NULL, id LIMIT ?"
    return tasks.select(db, rest, task_id, limit)


def pruned(db: Database, task_id: int) -> int | None:
    """Return the id of something that a task needs, and that was pruned without a success."""
    missing: int | None = db.value(
        "SELECT needs FROM dependencies WHERE task = ?"
        " AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = needs) LIMIT 1",
        task_id,
    )
    return missing


def dependents(db: Database, task_id: int) -> list[Task]:
    ids = db.column("SELECT task FROM dependencies WHERE needs = ?", task_id)
    return tasks.among(db, ids, "true") if ids else []


def downstream(db: Database, ids: Collection[int]) -> set[int]:
    """Return these, their batches, and all that cannot end before them."""
    return {
        *db.column(
            """WITH RECURSIVE later (id) AS (
                   SELECT value FROM json_each(?)
                   UNION SELECT batch FROM later JOIN tasks USING (id) WHERE batch NOT NULL
                   UNION SELECT task FROM later JOIN dependencies ON needs = later.id)
               SELECT id FROM later""",
            json.dumps(list(ids)),
        )
    }


def resumable(db: Database, ids: Collection[int]) -> list[Task]:
    """Return these or their batches, and all that was skipped since it was to run after them."""
    return tasks.select(
        db,
        """(WITH RECURSIVE later (id) AS (
                SELECT coalesce(batch, tasks.id) FROM json_each(?)
                    CROSS JOIN tasks ON tasks.id = value WHERE reason NOT NULL
                UNION SELECT task FROM later LEFT JOIN batches USING (id)
                    CROSS JOIN dependencies
                        ON needs BETWEEN later.id AND later.id + coalesce(total, 0)
                    CROSS JOIN tasks ON tasks.id = task WHERE tasks.skipped_for = 'after')
            SELECT id FROM later) CROSS JOIN tasks USING (id) ORDER BY id""",
        json.dumps(list(ids)),
    )


def in_later_stages(db: Database, ids: Collection[int], awaited: Collection[int]) -> list[int]:
    """Return the tasks whose stage cannot begin before a task, or a held batch, among `ids`.

    A stage may be huge, so they are only those that are in `awaited`, or that another task needs.
    """
    firsts = db.rows(
        """SELECT coalesce(batch, tasks.id), min(coalesce(stage, 0))
           FROM json_each(?) CROSS JOIN tasks ON tasks.id = value
           WHERE batch NOT NULL OR (kind = 'batch' AND hold = 'after') GROUP BY 1""",
        json.dumps(list(ids)),
    )
    sql = """SELECT id FROM (
                 SELECT value AS id FROM json_each(?1) UNION SELECT needs FROM dependencies
                 WHERE needs BETWEEN ?2 AND ?2 + (SELECT total FROM batches WHERE id = ?2))
             CROSS JOIN tasks USING (id) WHERE batch = ?2 AND stage > ?3 AND hold = 'stage'"""
    return [each for first in firsts for each in db.column(sql, json.dumps(list(awaited)), *first)]


def upstream(db: Database, ids: Collection[int]) -> list[Task]:
    """Return the unfinished among these, and all unfinished that they cannot end without."""
    return tasks.select(
        db,
        """(WITH RECURSIVE earlier (id) AS (
                SELECT value FROM json_each(?)
                UNION SELECT batch FROM earlier JOIN tasks USING (id) WHERE hold = 'stage'
                UNION SELECT needs FROM earlier JOIN dependencies ON task = earlier.id)
            SELECT id FROM earlier) CROSS JOIN tasks USING (id) WHERE ended_at IS NULL""",
        json.dumps(list(ids)),
    )
