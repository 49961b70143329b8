"""Describing jobs, for `spoold jobs` and the metrics."""

import heapq
import time
from collections.abc import Collection
from math import inf

from spoold.config.file import Config
from spoold.jobs.calendar import past_pause
from spoold.model.task import State, Task
from spoold.protocol.jobs import MAX_OTHERS, JobList, JobRun, JobStatus
from spoold.store import jobs
from spoold.store.database import Database
from spoold.store.jobs import Standing
from spoold.system.loop import Steps

_RECENT = 20  # runs of each job
_PIECE = 50  # jobs in one turn of the loop


def configured(db: Database, config: Config, viewer: int) -> list[JobStatus]:
    """Return each configured job that a user may see, without its runs or its next time."""
    now, standings, pauses = time.time(), jobs.standings(db), jobs.pauses(db)
    found = []
    for name, job in config.jobs.items():
        if viewer in config.owners(job):
            standing = standings.get(name, Standing(now))
            paused_until = pauses.get(name, 0)
            status = JobStatus(
                name,
                configured=True,
                schedule=job.schedule.text if job.schedule else None,
                next_at=None,
                expect=job.expect or None,
                last_state=standing.last_state,
                last_success_at=standing.success_at,
                last_duration=standing.duration,
                overdue=0 < job.expect <= now - max(standing.expected_from, paused_until),
                runs=[],
                paused=now < paused_until,
                paused_until=paused_until if now < paused_until < inf else None,
            )
            found.append(status)
    return found


def listing(db: Database, config: Config, viewer: int) -> Steps[JobList]:
    """Describe the configured jobs that a user may see, and then the other names that recur."""
    now, schedules, pauses = time.time(), jobs.schedules(db), jobs.pauses(db)
    found: dict[str, JobStatus] = {}
    for status in configured(db, config, viewer):
        job = config.jobs[status.name]
        _, served = schedules.get(job.name, (None, now))
        due = inf
        if job.schedule:
            unpaused = job.schedule.next_due(max(served, now), now)
            due = past_pause(job.schedule, unpaused, pauses.get(job.name, 0))
        next_at = due if due < inf else None
        runs = jobs.runs_of_job(db, job.name, config.owners(job), _RECENT)
        found[job.name] = _with_runs(status._replace(next_at=next_at), runs)
        if not len(found) % _PIECE:
            yield None
    users = {viewer} if viewer else None
    newest: list[tuple[int, str]] = []  # the id of each name's last run, and the name
    after: str | None = ""
    total = 0
    while after is not None:
        piece, after = jobs.recurring(db, after, users)
        others = [(last_id, name) for last_id, name in piece if name not in found]
        newest = heapq.nlargest(MAX_OTHERS, newest + others)
        total += len(others)
        yield None
    for name in sorted(name for _, name in newest):
        found[name] = _unconfigured(db, name, users)
        if not len(found) % _PIECE:
            yield None
    return JobList([*found.values()], total - len(newest))


def _unconfigured(db: Database, name: str, users: Collection[int] | None) -> JobStatus:
    success = jobs.runs(db, name, users, 1, State.SUCCEEDED)
    success_at = success[0].ended_at if success else None
    status = JobStatus(name, False, None, None, None, None, success_at, None, False, [])
    return _with_runs(status, jobs.runs(db, name, users, _RECENT))


def _with_runs(status: JobStatus, newest_first: list[Task]) -> JobStatus:
    runs = [JobRun(task.id, task.state, _duration(task)) for task in reversed(newest_first)]
    durations = [run.duration for run in runs if run.duration is not None]
    return status._replace(
        last_state=runs[-1].state if runs else status.last_state,
        last_duration=durations[-1] if durations else status.last_duration,
        runs=runs,
    )


def _duration(task: Task) -> float | None:
    return max(task.ended_at - task.started_at, 0) if task.ended_at and task.started_at else None
