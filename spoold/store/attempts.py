"""The rows of attempts, and the histogram of their durations."""

import math
from bisect import bisect_left

from spoold.model.launch import Result
from spoold.model.task import Attempt, Task
from spoold.store.database import Database

DURATION_BOUNDS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 86400, math.inf)

_ONE = "WHERE task = ? AND number = ?"


def running(db: Database) -> list[Attempt]:
    rows = db.rows("SELECT * FROM attempts INDEXED BY attempts_by_end WHERE ended_at IS NULL")
    return [*map(Attempt._make, rows)]


def add(db: Database, attempt: Attempt) -> None:
    db.insert("attempts", attempt)


def remove(db: Database, attempt: Attempt) -> None:
    db.run(f"DELETE FROM attempts {_ONE}", attempt.task, attempt.number)


def mark_cancelled(db: Database, attempt: Attempt) -> None:
    db.run(f"UPDATE attempts SET cancelled = 1 {_ONE}", attempt.task, attempt.number)


def save_ended(
    db: Database, task: Task, attempt: Attempt, result: Result, state: str, reason: str | None
) -> None:
    db.run(
        f"""UPDATE attempts SET state = ?, reason = ?, ended_at = ?, duration = ?,
                exit_code = ?, signal = ?, cpu_time = ?, peak_memory = ?, note = ?,
                output_lost = ?, output_shortened = ? {_ONE}""",
        *(state, reason, result.ended_at, result.duration),
        *(result.exit_code, result.signal, result.cpu_time, result.peak_memory, result.note),
        *(result.output_lost, result.output_shortened, attempt.task, attempt.number),
    )
    bound = DURATION_BOUNDS[bisect_left(DURATION_BOUNDS, result.duration or 0)]
    db.run(
        "INSERT INTO durations VALUES (?, ?, ?, ?, 1, ?) ON CONFLICT (queue, uid, submitter, bound)"
        " DO UPDATE SET attempts = attempts + 1, seconds = seconds + excluded.seconds",
        *(task.queue, task.uid, task.submitter, bound, result.duration),
    )
