"""Describing jobs, for `spoold jobs` and the metrics."""

import heapq
import time
from collections.abc import Collection, Iterator
from itertools import takewhile
from math import inf

from spoold.config.file import Config
from spoold.config.job import Job
from spoold.errors import Refusal
from spoold.model.task import State, Task
from spoold.protocol.jobs import MAX_OTHERS, DueTimes, JobList, JobRun, JobStatus
from spoold.store import jobs
from spoold.store.database import Database
from spoold.store.jobs import Checkpoint, Standing
from spoold.system.loop import Steps

_RECENT = 20  # runs of each job
_PIECE = 50  # jobs in one turn of the loop
_MOST_DUE = 100_000
_LONGEST_DAYS = 3660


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
                overdue=job.overdue_at(max(standing.expected_from, paused_until), now) <= now,
                runs=[],
                paused=now < paused_until,
                paused_until=paused_until if now < paused_until < inf else None,
            )
            found.append(status)
    return found


def listing(db: Database, config: Config, viewer: int) -> Steps[JobList]:
    """Describe the configured jobs that a user may see, soonest first, and then other names."""
    now, schedules, pauses = time.time(), jobs.schedules(db), jobs.pauses(db)
    found: dict[str, JobStatus] = {}
    for status in configured(db, config, viewer):
        job = config.jobs[status.name]
        next_at = next(_due_times(job, schedules, pauses, now), None)
        runs = jobs.runs_of_job(db, job.name, config.owners(job), _RECENT)
        found[job.name] = _with_runs(status._replace(next_at=next_at), runs)
        if not len(found) % _PIECE:
            yield None
    found = dict(sorted(found.items(), key=lambda item: item[1].next_at or inf))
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


def due_within(db: Database, config: Config, viewer: int, span: float) -> Steps[DueTimes]:
    """Return the times at which the jobs that a user may see are due in the next `span` seconds."""
    if not 0 <= span <= _LONGEST_DAYS * 86400:
        raise Refusal(f"--next can look up to {_LONGEST_DAYS}d ahead. Give a shorter span.")
    now, schedules, pauses = time.time(), jobs.schedules(db), jobs.pauses(db)
    found: dict[str, list[float]] = {}
    total = 0
    for name, job in config.jobs.items():
        if viewer not in config.owners(job):
            continue
        times = _due_times(job, schedules, pauses, now)
        for moment in takewhile(lambda moment: moment <= now + span, times):
            found.setdefault(name, []).append(moment)
            total += 1
            if total > _MOST_DUE:
                raise Refusal(f"more than {_MOST_DUE:,} runs are due by then. Give a shorter span.")
            if not total % _PIECE:
                yield None
        yield None
    return DueTimes(found)


def _due_times(
    job: Job, schedules: dict[str, Checkpoint], pauses: dict[str, float], now: float
) -> Iterator[float]:
    """Yield the due times that are still to come, as the calendar will find them."""
    if job.schedule:
        served = schedules[job.name].served + job.schedule.delay if job.name in schedules else now
        yield from job.schedule.times(max(served, now), now, pauses.get(job.name, 0))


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
