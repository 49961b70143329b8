"""Describing jobs, and running one on request."""

import heapq
import time
from collections.abc import Callable, Collection
from functools import partial

from spoold.config.file import Config
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.daemon.api.submission import submit_once
from spoold.errors import NotAllowed, NotFound, Refusal
from spoold.jobs.calendar import Calendar
from spoold.model import options
from spoold.model.task import State, Task
from spoold.protocol.jobs import MAX_OTHERS, JobList, JobRun, JobStatus, ListJobs, SubmitJob
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.store import jobs
from spoold.store.database import Database
from spoold.store.jobs import Standing
from spoold.system.loop import Steps

_RECENT = 20
_PIECE = 50  # jobs in one turn of the loop


def configured(db: Database, config: Config, viewer: int) -> list[JobStatus]:
    """Return each configured job that a user may see, without its runs or its next time."""
    now, standings = time.time(), jobs.standings(db)
    return [
        JobStatus(
            name,
            configured=True,
            schedule=job.schedule and job.schedule.text,
            next_at=None,
            expect=job.expect or None,
            last_state=(standing := standings.get(name, Standing(now))).last_state,
            last_success_at=standing.success_at,
            last_duration=standing.duration,
            overdue=0 < job.expect <= now - standing.expected_from,
            runs=[],
        )
        for name, job in config.jobs.items()
        if viewer in config.owners(job)
    ]


class JobReports:
    """Answers `spoold jobs`, with a daemon or without."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._db = scheduler.db
        self._queues = scheduler.queues

    @answers(ListJobs)
    def _list(self, caller: Caller, request: ListJobs) -> Steps[JobList]:
        config, users = self._queues.config, {caller.viewer} if caller.viewer else None
        now, schedules = time.time(), jobs.schedules(self._db)
        found: dict[str, JobStatus] = {}
        for status in configured(self._db, config, caller.viewer):
            job = config.jobs[status.name]
            served = max(schedules.get(job.name, ("", now))[1], now)
            next_at = job.schedule and job.schedule.next_due(served, now)
            found[job.name] = self._with_runs(status._replace(next_at=next_at), config.owners(job))
            if not len(found) % _PIECE:
                yield None
        newest: list[tuple[int, str]] = []
        after: str | None = ""
        total = 0
        while after is not None:
            piece, after = jobs.recurring(self._db, after, users)
            piece = [each for each in piece if each[1] not in found]
            newest, total = heapq.nlargest(MAX_OTHERS, newest + piece), total + len(piece)
            yield None
        for name in sorted(name for _, name in newest):
            found[name] = self._with_runs(self._other(name, users), users)
            if not len(found) % _PIECE:
                yield None
        return JobList([*found.values()], total - len(newest))

    def _other(self, name: str, users: Collection[int] | None) -> JobStatus:
        success = jobs.runs(self._db, name, users, 1, State.SUCCEEDED)
        success_at = success[0].ended_at if success else None
        return JobStatus(name, False, None, None, None, None, success_at, None, False, [])

    def _with_runs(self, status: JobStatus, users: Collection[int] | None) -> JobStatus:
        find = jobs.runs_of_job if status.configured else jobs.runs
        recent = reversed(find(self._db, status.name, users, _RECENT))
        runs = [JobRun(task.id, task.state, _duration(task)) for task in recent]
        durations = [status.last_duration, *(r.duration for r in runs if r.duration is not None)]
        return status._replace(
            last_state=runs[-1].state if runs else status.last_state,
            last_duration=durations[-1],
            runs=runs,
        )


class JobSubmission:
    """Answers `spoold submit --job`."""

    def __init__(self, scheduler: Scheduler, calendar: Calendar) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._calendar = calendar

    @answers(SubmitJob)
    def _submit(self, caller: Caller, request: SubmitJob) -> Steps[Task]:
        return submit_once(self._scheduler, caller, request, self._examine(caller, request))

    def _examine(self, caller: Caller, request: SubmitJob) -> Steps[Callable[[], Task]]:
        config = self._scheduler.queues.config
        if not (job := config.jobs.get(request.name)):
            known = [each.name for each in configured(self._db, config, caller.viewer)]
            hint = text.suggestion(request.name, known) if known else "Add it to the config."
            reload = "A new job counts once you have run: spoold reload"
            raise NotFound(f'there is no job "{request.name[:60]}". {hint} {reload}')
        queue = config.queues[job.queue]
        if not access.may_drop(caller, queue):
            raise NotAllowed(f'job "{job.name}" runs as another user. Use sudo.')
        access.runs_as_submitter(caller, queue)  # which refuses a queue that is out of service
        if not job.command:
            raise Refusal(f'job "{job.name}" is only watched: it has no "command" to run.')
        try:
            flags = options.parse([*request.flags])
            proposal = yield from self._calendar.propose(job, caller.uid, flags)
        except Refusal as refusal:
            raise Refusal(f"{job.name} was refused: {refusal}") from None
        spec = proposal.spec._replace(caller_is_told=request.caller_is_told)
        return partial(self._calendar.accept, job, proposal._replace(spec=spec))


def _duration(task: Task) -> float | None:
    return max(task.ended_at - task.started_at, 0) if task.ended_at and task.started_at else None
