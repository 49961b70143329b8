"""Work that recurs and keeps failing: one mail, a reminder each day, and one when it succeeds."""

from spoold.alerts import report
from spoold.config.paths import Paths
from spoold.model.task import Spec, State, Task
from spoold.store import alerts
from spoold.store.alerts import Streak
from spoold.store.database import Database

_BETWEEN_REMINDERS = 86400.0 - 300  # a daily run may be a little earlier than yesterday's


def counts(task: Task, spec: Spec, paths: Paths, is_job: bool) -> bool:
    """Tell whether a failure is that of a scheduled run, or of a line that cron does not mail."""
    if spec.origin in (None, "schedule"):
        return bool(spec.origin)
    if task.state != State.FAILED or not (task.exit_code or task.signal):
        return False  # spoold has ended it, and spoold-cron prints that
    if task.exit_code == 1 and spec.origin == "cron line" and not is_job:
        return False  # as in `test -x backup && backup`
    outputs = (paths.output_of_attempt(task.id, each + 1) for each in range(task.attempts))
    return not any(report.output_tail(directory) for directory in outputs)


def add_failure(db: Database, run: Task, address: str) -> int | None:
    """Count a failure. Return its number in the streak if it is to be mailed, or else None."""
    failures, mailed_at = alerts.streaks(db, run).get(address, Streak())
    is_due = abs(run.accepted_at - mailed_at) >= _BETWEEN_REMINDERS  # the clock may be set back
    streak = Streak(failures + 1, run.accepted_at if is_due else mailed_at)
    alerts.save_streak(db, run, address, streak)
    return streak.failures if is_due else None
