"""The rows of tasks and batches."""

import json
from collections.abc import Collection

from spoold.model import options
from spoold.model.task import HOOK_QUEUE, Body, Context, Spec, Task
from spoold.store.database import Database
from spoold.system import compact_json

_FIRST_HOOK = -(1 << 40)
_READY = "state = 'queued' AND hold IS NULL AND kind != 'batch'"
_TIMED = "(hold = 'delay' OR hold = 'at')"
_RECENT = 10_000  # tasks that `weightless` looks back over
_IN_LINE = (
    f"tasks INDEXED BY ready WHERE queue = ? AND (weight > 0) = ? AND submitter = ? AND {_READY}"
)


def get(db: Database, task_id: int) -> Task | None:
    row = db.one("SELECT * FROM tasks WHERE id = ?", task_id)
    return Task._make(row) if row else None


def select(db: Database, rest: str, *parameters: object) -> list[Task]:
    return [*map(Task._make, db.rows(f"SELECT tasks.* FROM {rest}", *parameters))]


def last_id(db: Database) -> int:
    return max(db.value("SELECT seq FROM sqlite_sequence WHERE name = 'tasks'") or 0, 0)


def next_hook_id(db: Database) -> int:
    """Return an id for a hook. These lie below 0, so that users' ids follow one another."""
    return int(db.value("SELECT max(id) FROM tasks WHERE id < 0") or _FIRST_HOOK) + 1


def source(db: Database, task_id: int) -> bytes:
    stored: bytes = db.value("SELECT source FROM bodies WHERE task = ?", task_id)
    return stored


def spec(db: Database, task: Task) -> Spec:
    """Return how a task starts. That of a batch's task includes what the batch gives it."""
    return _complete(db, task, _spec(db, task.id))


def body(db: Database, task: Task) -> Body:
    own, source, stdin = db.rows(
        "SELECT spec, source, (SELECT stdin FROM inputs WHERE task = ?) FROM bodies WHERE task = ?",
        *(task.batch or task.id, task.id),
    )[0]
    return Body(_complete(db, task, _parse(own)), source, stdin or b"")


def add(db: Database, task: Task, body: Body) -> Task:
    """Store a new task. An id of 0 takes the next."""
    task_id = db.insert("tasks", (task.id or None, *task[1:]))
    db.insert("bodies", (task_id, compact_json.encode(body.spec), body.source))
    if body.stdin:
        db.insert("inputs", (task_id, body.stdin))
    return Task(task_id, *task[1:])


def remove(db: Database, task_id: int) -> None:
    db.run("DELETE FROM tasks WHERE id = ?", task_id)


def set_spec(db: Database, task_id: int, spec: Spec) -> None:
    db.run("UPDATE bodies SET spec = ? WHERE task = ?", compact_json.encode(spec), task_id)


def set_hold(db: Database, task_id: int, hold: str | None) -> None:
    db.run("UPDATE tasks SET hold = ? WHERE id = ?", hold, task_id)


def set_priority(db: Database, task_id: int, priority: int) -> None:
    db.run("UPDATE tasks SET priority = ? WHERE id = ?", priority, task_id)


def save_running(db: Database, task: Task) -> None:
    db.run(
        "UPDATE tasks SET state = 'running', hold = NULL, started_at = ?, attempts = ?"
        " WHERE id = ?",
        *(task.started_at, task.attempts, task.id),
    )


def save_queued(db: Database, task: Task) -> None:
    db.run(
        """UPDATE tasks SET state = 'queued', hold = ?, not_before = ?, unique_key = ?,
               attempts = ?, retries_used = ?, reason = NULL, started_at = NULL, ended_at = NULL,
               exit_code = NULL, signal = NULL, skipped_for = NULL
           WHERE id = ?""",
        *(task.hold, task.not_before, task.unique_key, task.attempts, task.retries_used, task.id),
    )


def save_ended(db: Database, task: Task) -> None:
    db.run(
        """UPDATE tasks SET state = ?, reason = ?, ended_at = ?, exit_code = ?, signal = ?,
               skipped_for = ?, hold = NULL
           WHERE id = ?""",
        *(task.state, task.reason, task.ended_at, task.exit_code, task.signal),
        *(task.skipped_for, task.id),
    )


def submitters(db: Database) -> list[tuple[str, int]]:
    """Return each queue that has queued tasks, with each of their submitters."""
    return db.rows("SELECT queue, submitter FROM tallies WHERE state = 'queued' AND now > 0")


def ready(db: Database, queue: str, weighs: bool, submitter: int, limit: int) -> list[Task]:
    """Return the head of one submitter's line, of the tasks that need a slot or of the others."""
    return select(
        db, f"{_IN_LINE} ORDER BY priority DESC, id LIMIT ?", queue, weighs, submitter, limit
    )


def count_ready(
    db: Database, queue: str, submitter: int, priority: int, before: int
) -> tuple[int, int]:
    """Count a line's tasks of a higher priority, and those of this one with a lower id."""
    line = queue, True, submitter, priority
    return (
        db.value(f"SELECT count(*) FROM {_IN_LINE} AND priority > ?", *line),
        db.value(f"SELECT count(*) FROM {_IN_LINE} AND priority = ? AND id < ?", *line, before),
    )


def next_due(db: Database) -> float | None:
    """Return the earliest time that any task waits for."""
    due: float | None = db.value(
        f"SELECT min(not_before) FROM tasks INDEXED BY timed WHERE {_TIMED}"
    )
    return due


def due(db: Database, now: float, limit: int) -> list[Task]:
    return select(
        db, f"tasks INDEXED BY timed WHERE {_TIMED} AND not_before <= ? LIMIT ?", now, limit
    )


def shift_delays(db: Database, seconds: float) -> None:
    db.run(
        "UPDATE tasks INDEXED BY timed SET not_before = not_before + ?"
        f" WHERE {_TIMED} AND hold = 'delay'",
        seconds,
    )


def with_key(db: Database, task: Task, least: str, most: str) -> Task | None:
    """Return an unfinished task of the same queue and user whose unique key lies in this range."""
    found = select(
        db,
        "tasks INDEXED BY keyed WHERE queue = ? AND uid = ? AND unique_key BETWEEN ? AND ?"
        " AND ended_at IS NULL LIMIT 1",
        *(task.queue, task.uid, least, most),
    )
    return found[0] if found else None


def among(db: Database, ids: Collection[int], condition: str) -> list[Task]:
    rest = f"json_each(?) CROSS JOIN tasks ON tasks.id = value WHERE {condition}"
    return select(db, rest, json.dumps(list(ids)))


def unfinished_among(db: Database, ids: Collection[int]) -> list[Task]:
    return among(db, ids, "ended_at IS NULL")


def batches_of(db: Database, ids: Collection[int]) -> list[int]:
    return db.column(
        "SELECT DISTINCT batch FROM json_each(?) CROSS JOIN tasks ON tasks.id = value"
        " WHERE batch IS NOT NULL",
        json.dumps(list(ids)),
    )


def queued_counts(db: Database) -> dict[str, int]:
    """Return how many tasks are queued in each of the users' queues that has any."""
    sql = "SELECT queue, sum(now) FROM tallies WHERE state = 'queued' AND now > 0 AND queue != ?"
    return dict(db.rows(f"{sql} GROUP BY queue", HOOK_QUEUE))


def _complete(db: Database, task: Task, own: Spec) -> Spec:
    if task.batch is None:
        return own
    shared = _spec(db, task.batch)
    merged = options.merge(shared.options, own.options)
    return own._replace(
        options=merged,
        context=shared.context,
        path=shared.path,
        inherits_locale=shared.inherits_locale,
    )


def _spec(db: Database, task_id: int) -> Spec:
    return _parse(db.value("SELECT spec FROM bodies WHERE task = ?", task_id))


def _parse(text: str) -> Spec:
    found = Spec(*json.loads(text))
    return found._replace(context=Context(*found.context)) if found.context else found


def weightless(db: Database) -> list[tuple[str, str, bool]]:
    """Return the name and queue of each queued or recent task of weight 0, and if it is queued."""
    return db.rows(
        """SELECT name, queue, TRUE FROM tasks INDEXED BY unfinished
                WHERE ended_at IS NULL AND weight = 0 AND state = 'queued'
            UNION SELECT name, queue, FALSE FROM tasks
                WHERE id > (SELECT max(id) FROM tasks) - ? AND weight = 0""",
        _RECENT,
    )
