"""Tasks as `--json` shows them."""

from datetime import UTC, datetime
from typing import Any

from spoold.model.task import Attempt, Task

Document = dict[str, Any]


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).astimezone().isoformat(timespec="microseconds")


def of_task(task: Task) -> Document:
    return {
        "id": task.id,
        "name": task.name,
        "queue": task.queue,
        "state": task.state,
        "reason": task.reason,
        "exit_code": task.exit_code,
        "signal": task.signal,
        "attempts": task.attempts,
        "batch": task.batch,
        "stage": task.stage,
        "accepted_at": timestamp(task.accepted_at),
        "started_at": timestamp(task.started_at),
        "ended_at": timestamp(task.ended_at),
    }


def of_attempt(attempt: Attempt) -> Document:
    return {
        "number": attempt.number,
        "state": attempt.state,
        "reason": attempt.reason,
        "exit_code": attempt.exit_code,
        "signal": attempt.signal,
        "slot": attempt.slot,
        "started_at": timestamp(attempt.started_at),
        "ended_at": timestamp(attempt.ended_at),
        "duration": attempt.duration,
        "cpu_time": attempt.cpu_time,
        "peak_memory": attempt.peak_memory,
        "note": attempt.note,
    }
