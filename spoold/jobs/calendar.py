"""The calendar: the source of jobs' runs, at their due times or when somebody asks for one.

One commit accepts a run and records that its due time is served, so whatever crashes, each due
time has one run. All the times that have passed since the last commit share that run, and those
that `catch_up` rules out share one skipped task.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from math import inf

from spoold.config.file import Config
from spoold.config.job import Job
from spoold.errors import BadState, Refusal
from spoold.intake import proposals
from spoold.intake.acceptor import Acceptor
from spoold.jobs import source
from spoold.model import names, options, ordering
from spoold.model.cron import Schedule
from spoold.model.options import Settings
from spoold.model.task import Origin, Proposal, Skip, Spec, Task
from spoold.reporting import text
from spoold.store import jobs
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.store.jobs import Checkpoint
from spoold.system import procfs
from spoold.system.loop import Coroutine, Flag, Loop, Steps

_PIECE = 100  # runs in one commit
_LONGEST_SLEEP = 1.0  # so that a step of the clock is soon noticed
_UNSCHEDULED_SLEEP = 3600.0
_LATE = 60.0  # load may hold a run up for this long; beyond it, the clock was set or the host slept
_HEAD_START = 1.0  # a run whose files take longer to read is passed by the other jobs' runs
_SHORTEST_SLEEP = 0.1  # while such a run is owed


class Calendar:
    """Makes a task of each scheduled job when that falls due.

    It holds, by job, the time up to which the schedule is served and the time of the next run. Both
    change only after a commit, and are worked out again when the config, the time zone or the clock
    has changed. The service calls `configure`, and `submit --job` calls `propose` and `accept`.
    """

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
        self._served: dict[str, float] = {}  # by job
        self._due: dict[str, float] = {}
        self._booting: set[str] = set()  # the jobs that owe their @reboot run
        self._checks: dict[str, Future[Proposal | str]] = {}  # of owed runs: a proposal, or why not
        self._soonest = inf
        self._is_stale = False  # the due times are to be worked out again
        self._zone = _zone()
        self._looked_at = 0.0
        self._started = time.monotonic()
        self._wake = Flag()
        loop.begin(self._run())

    def configure(self, config: Config) -> None:
        """Follow this config's schedules from now on."""
        if config != self._config:
            self._config = config
            self.plan_again()

    def plan_again(self) -> None:
        """Have the due times worked out anew, as after a job was paused or resumed."""
        self._is_stale = True
        self._wake.set()

    def propose(
        self, job: Job, submitter: int | None = None, flags: Settings | None = None
    ) -> Steps[Proposal]:
        """Check a run of a job, which is to run as a drop in its queue would."""
        queue = self._config.queue_of(job)
        task = self._task(job, submitter)
        settings = options.merge(job.options, flags or {})
        origin: Origin | None = "schedule" if submitter is None else None
        proposal = Proposal(task, Spec(settings, origin=origin, inherits_locale=job.inherit))
        proposal = yield from source.fill_in(self._loop, proposal, job, queue)
        return (yield from proposals.examine(proposal, queue, self._check))

    def accept(self, job: Job, proposal: Proposal) -> Task:
        """Store a run, within a transaction. It is skipped if the job's last has not ended."""
        needs = proposals.needs(proposal, History(self._db, proposal.task.submitter))
        return self._acceptor.accept(proposal, needs, self._why_skipped(job))

    def _task(self, job: Job, submitter: int | None = None) -> Task:
        uid = self._config.queue_of(job).uid
        submitter = uid if submitter is None else submitter
        return Task(0, "command", job.name, job.queue, uid, submitter, time.time())

    def _run(self) -> Coroutine:
        yield None
        while True:
            self._wake.clear()
            try:
                pause = yield from self._serve()
            except Unavailable:  # the dispatcher reports the disk's troubles
                pause = _LONGEST_SLEEP
            yield from self._loop.sleep(pause, self._wake)

    def _serve(self) -> Steps[float]:
        """Accept the runs that are due, and return the seconds until the next look at the clock."""
        now, zone = time.time(), _zone()
        if self._is_stale or zone != self._zone or now < self._looked_at:
            self._plan(now, is_new_zone=zone != self._zone)
        self._is_stale = False
        self._zone, self._looked_at = zone, now
        if self._soonest <= now:
            yield from self._fire_all(now)
            self._soonest = min(self._due.values(), default=inf)
        until_due = max(self._soonest - time.time(), _SHORTEST_SLEEP if self._checks else 0)
        return min(until_due, _LONGEST_SLEEP if self._due else _UNSCHEDULED_SLEEP)

    def _plan(self, now: float, is_new_zone: bool) -> None:
        """Work out when each job is due."""
        served, due, booting = {}, {}, set()
        with self._db.transaction():
            stored, pauses = jobs.schedules(self._db), jobs.pauses(self._db)
            is_new_boot = jobs.record_boot(self._db, _boot())
            for name, job in self._config.jobs.items():
                if not (schedule := job.schedule):
                    continue
                old, paused_until = stored.pop(name, None), pauses.get(name, 0)
                served[name] = _served_until(schedule, old, now, is_new_zone)
                has_booted = is_new_boot or (old and old.owes_boot_run)
                if schedule.at_boot and has_booted and paused_until <= now:
                    booting.add(name)
                if (new := Checkpoint.of(schedule, served[name], name in booting)) != old:
                    jobs.save_schedule(self._db, name, new)
                if not self._config.queue_of(job).fault:  # else it runs when that is mended
                    next_due = schedule.next_due(served[name], now, paused_until)
                    due[name] = now if name in booting else next_due
            for name in stored:
                jobs.remove_schedule(self._db, name)
        self._served, self._due, self._booting = served, due, booting
        self._checks.clear()
        self._soonest = min(due.values(), default=inf)

    def _fire_all(self, now: float) -> Coroutine:
        grace = min(time.monotonic() - self._started, _LATE)
        owed = []
        for name, due in self._due.items():
            if due <= now and (schedule := self._config.jobs[name].schedule):
                # A clock that was far behind, and is put right, passes times that are served.
                served = self._served[name]
                is_late = now - due > _LATE and name not in self._booting
                if is_late and served <= now < schedule.after(served):
                    self._due[name] = schedule.after(served)
                else:
                    owed.append(self._config.jobs[name])
        order = ordering.needed_first([job.name for job in owed], [*map(_after, owed)])
        owed = [owed[position] for position in order]
        passed: set[str] = set()  # these stay owed until their files have been read
        for first in range(0, len(owed), _PIECE):
            checked: list[tuple[Job, Proposal | str]] = []
            for job in owed[first : first + _PIECE]:
                follows_passed = any(names.among(pattern, passed) for pattern in _after(job))
                found = None if follows_passed else (yield from self._check_run(job))
                if found:
                    checked.append((job, found))
                else:
                    passed.add(job.name)
                if self._is_stale:
                    return  # the config has changed, and what is still owed is planned again
            if checked:
                self._fire(checked, now, grace)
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

    def _fire(self, checked: list[tuple[Job, Proposal | str]], seen: float, grace: float) -> None:
        """Commit the runs that were found due at `seen`, of which `grace` seconds were watched.

        A time that passed while the calendar watched was not missed, however short `catch_up` is.
        """
        now = max(time.time(), *(self._due[job.name] for job, _ in checked))
        due = {}
        with self._db.transaction():
            for job, proposal in checked:
                assert job.schedule
                try:
                    if isinstance(proposal, str):
                        raise Refusal(proposal)
                    cutoff = -inf if job.catch_up is None else seen - max(job.catch_up, grace)
                    is_missed = self._due[job.name] < cutoff and job.name not in self._booting
                    if is_missed:
                        self._acceptor.accept(proposal, skip=_missed(seen - self._due[job.name]))
                    if not is_missed or job.schedule.after(cutoff) <= now:
                        self.accept(job, proposal)
                except (Unavailable, BadState):
                    raise
                except Refusal as refusal:
                    record = Proposal(self._task(job), Spec(job.options, origin="schedule"))
                    self._acceptor.reject(record, str(refusal))
                jobs.save_schedule(self._db, job.name, Checkpoint.of(job.schedule, now))
                due[job.name] = job.schedule.after(now)
        self._served |= dict.fromkeys(due, now)
        self._due |= due
        self._booting.difference_update(due)


def _served_until(
    schedule: Schedule, old: Checkpoint | None, now: float, is_new_zone: bool
) -> float:
    """Return how far a schedule is served. One that is new or edited owes no run for the past."""
    if not old:
        return now
    served, new = old.served + schedule.delay, Checkpoint.of(schedule, now)
    if old.zone != new.zone or (is_new_zone and not schedule.zone):
        return max(served, now)
    if old.fields == new.fields:
        return served
    # After an edit, a run can be owed only if the old schedule owed one too.
    former = schedule._replace(expressions=tuple(old.fields.splitlines()))
    return served if former.after(served) <= now else max(served, now)


def _missed(lateness: float) -> Skip:
    return Skip("missed", f"it was due {text.duration(lateness)} ago, and catch_up allows less")


def _boot() -> str:
    """Return what tells this boot from any other. A container may have its host's boot id."""
    init = procfs.stat(1)
    return f"{procfs.boot_id()} {init.started if init else 0}"


def _after(job: Job) -> list[str]:
    return [*job.options.get("after", ())]


def _zone() -> tuple[object, ...]:
    """Take up any change of the host's time zone, and return what tells it from another."""
    # mktime reads the zone again, as time.tzset would, which some builds of Python lack.
    return tuple(time.mktime((2026, month, 1, 0, 0, 0, 0, 0, -1)) for month in (1, 7))
