"""The calendar: the source of jobs' runs, at their due times or when somebody asks for one.

One commit accepts a run and records that its due time is served, so whatever crashes, each due
time has one run. All the times that have passed since the last commit share that run.
"""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from math import inf

from spoold.config.file import Config
from spoold.config.job import Job
from spoold.errors import BadState, Refusal
from spoold.intake import proposals
from spoold.intake.acceptor import Acceptor
from spoold.jobs import source as job_source
from spoold.model import cron, names, options
from spoold.model.options import Settings
from spoold.model.task import Proposal, Skip, Spec, Task
from spoold.store import jobs
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.system.loop import Coroutine, Loop, Steps, Timer

_PIECE = 100  # runs in one commit
_LONGEST_SLEEP = 1.0  # so soon is a step of the clock noticed
_UNSCHEDULED_SLEEP = 3600.0
_LATE = 60.0
_HEAD_START = 1.0  # a run whose files take longer to read is passed by the other jobs' runs
_SHORTEST_SLEEP = 0.1  # while such a run is owed


class Calendar:
    """Makes a task of each scheduled job when that falls due."""

    def __init__(
        self,
        loop: Loop,
        acceptor: Acceptor,
        check: proposals.Check,
        why_skipped: Callable[[Job], Skip | None],
    ) -> None:
        self._loop = loop
        self._acceptor = acceptor
        self._db = acceptor.db
        self._check = check
        self._why_skipped = why_skipped
        self._config = Config({})
        self._served: dict[str, float] = {}  # as stored, by job
        self._due: dict[str, float] = {}
        self._checks: dict[str, Future[Proposal | str]] = {}  # of owed runs: a proposal, or why not
        self._soonest = inf
        self._is_stale = False  # the due times are to be worked out again
        self._zone, self._looked_at = _zone(), 0.0
        self._timer: Timer | None = loop.call_later(0, self._tick)  # None during a tick

    def configure(self, config: Config) -> None:
        """Follow this config's schedules from now on."""
        if config != self._config:
            self._config, self._is_stale = config, True
            if self._timer:
                self._timer.cancel()
                self._timer = self._loop.call_later(0, self._tick)

    def propose(
        self, job: Job, submitter: int | None = None, flags: Settings | None = None
    ) -> Steps[Proposal]:
        """Check a run of a job, which is to run as a drop in its queue would."""
        assert job.command
        queue = self._config.queues[job.queue]
        task = self._task(job, submitter)
        proposal = Proposal(task, Spec(options.merge(job.options, flags or {})))
        proposal = yield from job_source.fill_in(self._loop, proposal, job.command, queue)
        return (yield from proposals.examine(proposal, queue, self._check))

    def accept(self, job: Job, proposal: Proposal) -> Task:
        """Store a run, within a transaction. It is skipped if the job's last has not ended."""
        needs = proposals.needs(proposal, History(self._db, proposal.task.submitter))
        return self._acceptor.accept(proposal, needs, self._why_skipped(job))

    def _task(self, job: Job, submitter: int | None = None) -> Task:
        uid = self._config.queues[job.queue].uid
        submitter = uid if submitter is None else submitter
        return Task(0, "command", job.name, job.queue, uid, submitter, time.time())

    def _tick(self) -> None:
        self._timer = None
        self._loop.begin(self._serve())

    def _serve(self) -> Coroutine:
        """Accept the runs that are due, and set the timer for the next look at the clock."""
        now, zone = time.time(), _zone()
        try:
            if self._is_stale or zone != self._zone or now < self._looked_at:
                self._plan(now, from_now=zone != self._zone)
            self._is_stale, self._zone, self._looked_at = False, zone, now
            if self._soonest <= now:
                yield from self._fire_all(now)
                self._soonest = min(self._due.values(), default=inf)
            longest = _LONGEST_SLEEP if self._due else _UNSCHEDULED_SLEEP
            shortest = _SHORTEST_SLEEP if self._checks else 0
            until_due = max(self._soonest - time.time(), shortest)
            pause = 0 if self._is_stale else min(until_due, longest)
        except Unavailable:  # the dispatcher reports the disk's troubles
            pause = _LONGEST_SLEEP
        self._timer = self._loop.call_later(pause, self._tick)

    def _plan(self, now: float, from_now: bool) -> None:
        """Work out when each job is due. A schedule that is new owes no run for the past."""
        served, due = {}, {}
        with self._db.transaction():
            stored = jobs.schedules(self._db)
            for name, job in self._config.jobs.items():
                if not job.schedule:
                    continue
                fields, served[name] = stored.pop(name, (None, now))
                if fields != job.schedule.fields or from_now:
                    # After an edit, a run can be owed only if the old schedule owed one too.
                    is_owed = fields and cron.Schedule("", fields).after(served[name]) <= now
                    if from_now or not is_owed:
                        served[name] = max(served[name], now)
                    jobs.save_schedule(self._db, name, job.schedule.fields, served[name])
                if not self._config.queues[job.queue].fault:  # else it runs when that is mended
                    due[name] = job.schedule.next_due(served[name], now)
            for name in stored:
                jobs.remove_schedule(self._db, name)
        self._served, self._due, self._checks = served, due, {}
        self._soonest = min(due.values(), default=inf)

    def _fire_all(self, now: float) -> Coroutine:
        owed = []
        for name, due in self._due.items():
            if due <= now and (schedule := self._config.jobs[name].schedule):
                # A clock that was far behind, and is put right, passes times that are served.
                served = self._served[name]
                if now - due > _LATE and served <= now < (coming := schedule.after(served)):
                    self._due[name] = coming
                else:
                    owed.append(self._config.jobs[name])
        owed = _in_order(owed)
        passed: set[str] = set()  # these stay owed until a later tick
        for first in range(0, len(owed), _PIECE):
            checked: list[tuple[Job, Proposal | str]] = []
            for job in owed[first : first + _PIECE]:
                if not _needs(job, passed) and (found := (yield from self._check_run(job))):
                    checked.append((job, found))
                else:
                    passed.add(job.name)
                if self._is_stale:
                    return  # the config has changed, and what is still owed is planned again
            if checked:
                self._fire(checked)
            yield None
            if self._is_stale:
                return

    def _check_run(self, job: Job) -> Steps[Proposal | str | None]:
        """Return a job's owed run, or why it is refused. None means that it is still being read."""

        def check() -> Coroutine:
            try:
                outcome.set_result((yield from self.propose(job)))
            except (Refusal, OSError) as problem:
                outcome.set_result(str(problem))

        if job.name not in self._checks:
            outcome = self._checks[job.name] = Future()
            self._loop.begin(check())
            if not outcome.done():
                is_late = self._loop.after(_HEAD_START)
                yield lambda: outcome.done() or is_late()
        return self._checks.pop(job.name).result() if self._checks[job.name].done() else None

    def _fire(self, checked: list[tuple[Job, Proposal | str]]) -> None:
        now = max(time.time(), *(self._due[job.name] for job, _ in checked))
        due = {}
        with self._db.transaction():
            for job, proposal in checked:
                assert job.schedule
                try:
                    if isinstance(proposal, str):
                        raise Refusal(proposal)
                    self.accept(job, proposal)
                except (Unavailable, BadState):
                    raise
                except Refusal as refusal:
                    record = Proposal(self._task(job), Spec(job.options))
                    self._acceptor.reject(record, str(refusal))
                jobs.save_schedule(self._db, job.name, job.schedule.fields, now)
                due[job.name] = job.schedule.after(now)
        self._served |= dict.fromkeys(due, now)
        self._due |= due


def _in_order(owed: list[Job]) -> list[Job]:
    """Put a job after those that its `after` names, lest that mean their earlier runs."""
    by_name = {job.name: job for job in owed}
    with suppress(CycleError):
        sorter = TopologicalSorter({job.name: _needs(job, by_name) - {job.name} for job in owed})
        return [by_name[name] for name in sorter.static_order()]
    return owed


def _needs(job: Job, others: Collection[str]) -> set[str]:
    """Return those of these jobs that a job's `after` names."""
    return {name for each in job.options.get("after", ()) for name in names.among(each, others)}


def _zone() -> tuple[object, ...]:
    """Take up any change of the host's time zone, and return what tells it from another."""
    # mktime reads the zone again, as time.tzset would, which some builds of Python lack.
    return tuple(time.mktime((2026, month, 1, 0, 0, 0, 0, 0, -1)) for month in (1, 7))
