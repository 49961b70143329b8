"""Watching for work that does not happen: an overdue job, and a task that has others skipped."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from math import inf

from spoold.config.job import Job
from spoold.model.task import Event, Skip, State, Task
from spoold.reporting import text
from spoold.reporting.health import Alarm, Health
from spoold.scheduler import acceptance
from spoold.scheduler.core import Scheduler
from spoold.store import jobs, refused, tasks
from spoold.store.database import Unavailable
from spoold.store.jobs import Standing
from spoold.system.loop import Coroutine, Flag, Loop

_BLOCKING_TOO_LONG = 86400.0
_LONGEST_SLEEP = 3.0  # so that a step of the clock is soon noticed
_REST_PER_JOB = 0.0005  # after a look at all jobs, so that a flood of events shares the next


class JobWatch:
    """Keeps the standing of each configured job, and reports the troubles that follow from it.

    It also holds each job's unfinished runs, and the blockers: the tasks that have caused a later
    one to be skipped. All three mirror the store, and change in the transaction of the event that
    changes them. The service calls `configure`, the calendar `why_skipped`, and `resume` the rest.
    """

    def __init__(self, loop: Loop, scheduler: Scheduler, health: Health) -> None:
        self._loop = loop
        self._scheduler = scheduler
        self._db = db = scheduler.db
        self._health = health
        self._config = scheduler.queues.config
        self._standings = db.cached(partial(jobs.standings, db))
        self._blockers = db.cached(partial(jobs.blockers, db))
        self._unfinished = db.cached(self._load_unfinished)  # the ids of runs, by job
        self._reported: set[str] = set()  # the subjects of our troubles
        self._due = 0.0  # when the troubles are next looked at, by the wall clock
        self._wake = Flag()
        scheduler.observe(self._observe_arrival, "accepted", "reopened")
        scheduler.observe(self._observe_end, "ended")
        loop.begin(self._run())

    def configure(self) -> None:
        """Take up the config that the scheduler has now."""
        if self._config != self._scheduler.queues.config:
            self._config = self._scheduler.queues.config
            self._unfinished().clear()
            self._unfinished().update(self._load_unfinished())
            self.look_again()

    def why_skipped(self, job: Job) -> Skip | None:
        """Return why a new run of a job must be skipped, or None if it may run.

        No runs pile up while PAM refuses their account, since they would all start at once.
        """
        last = self._unfinished_run(job)
        if last and (not job.may_overlap or self._is_refused(last)):
            return Skip("overlap", f"{last.label} is still {last.state}")
        return None

    def _is_refused(self, run: Task) -> bool:
        return bool(refused.of_user(self._db, run.uid, limit=1))

    def _unfinished_run(self, job: Job) -> Task | None:
        ids = self._unfinished()[job.name]
        while ids:
            if (run := tasks.get(self._db, min(ids))) and not run.ended_at:
                return run
            ids.remove(min(ids))  # it was withdrawn
        return None

    def _load_unfinished(self) -> defaultdict[str, set[int]]:
        found: defaultdict[str, set[int]] = defaultdict(set)
        for task in jobs.unfinished(self._db, self._config.jobs):
            if job := self._config.job_of(task):
                found[job.name].add(task.id)
        return found

    def _observe_arrival(self, event: Event) -> None:
        if job := self._config.job_of(event.task):
            self._unfinished()[job.name].add(event.task.id)

    def _observe_end(self, event: Event) -> None:
        task = event.task
        if job := self._config.job_of(task):
            self._unfinished()[job.name].discard(task.id)
            duration = event.result.duration if event.result else None
            self._save(job, self._standing(job).after(task, duration))
            if _subject(job) in self._reported and task.state == State.SUCCEEDED:
                self.look_again()
        if self._blockers().pop(task.id, None):
            jobs.remove_blocker(self._db, task.id)
            self.look_again()
        if task.state == State.SKIPPED and not task.batch:
            self._note_skip(task, job)

    def _note_skip(self, task: Task, job: Job | None) -> None:
        """Record the task that has caused this one to be skipped, if this is its first time."""
        blocker = None
        if task.skipped_for == "overlap" and job:
            blocker = self._unfinished_run(job)
        elif task.skipped_for == "unique":
            key = acceptance.unique_key(task, tasks.body(self._db, task))
            blocker = acceptance.duplicate_of(self._db, task, key)
        # A refused account has an alert of its own.
        if blocker and blocker.id not in self._blockers() and not self._is_refused(blocker):
            self._blockers()[blocker.id] = task.accepted_at
            jobs.save_blocker(self._db, blocker.id, task.accepted_at)
            self.look_again()

    def _standing(self, job: Job) -> Standing:
        """Return how a job has fared. One that is new to the config may have had runs before."""
        if known := self._standings().get(job.name):
            return known
        standing = Standing(self._scheduler.now())
        owners = self._config.owners(job)
        for run in jobs.runs_of_job(self._db, job.name, owners, 1, State.SUCCEEDED):
            standing = standing.after(run, (run.ended_at or 0) - (run.started_at or 0))
        self._save(job, standing)
        return standing

    def _save(self, job: Job, standing: Standing) -> None:
        self._standings()[job.name] = standing
        jobs.save_standing(self._db, job.name, standing)

    def expect_from(self, job: Job, moment: float) -> None:
        """Have a job's `expect` count from this time. Call it within a transaction."""
        self._save(job, self._standing(job)._replace(expected_from=moment))

    def look_again(self) -> None:
        """Have the troubles looked at soon."""
        self._due = 0.0
        self._wake.set()

    def _run(self) -> Coroutine:
        yield None
        looked_at = 0.0
        while True:
            self._wake.clear()
            now = self._scheduler.now()
            if not looked_at <= now < self._due:
                try:
                    self._due = self._look(now)
                except Unavailable:  # the dispatcher reports the disk's troubles
                    self._due = now + _LONGEST_SLEEP
                yield self._loop.after(len(self._config.jobs) * _REST_PER_JOB)
            looked_at = now
            left = self._due - self._scheduler.now()
            pause = min(left, _LONGEST_SLEEP) if left < inf else inf
            yield from self._loop.sleep(pause, self._wake)

    def _look(self, now: float) -> float:
        """Bring the troubles up to date, and return when the next one may begin."""
        with self._db.transaction():
            for name in self._standings().keys() - self._config.jobs.keys():
                del self._standings()[name]
                jobs.remove_standing(self._db, name)
            coming = [*self._jobs_troubles(now), *self._blockers_troubles()]
        current = {alarm.subject: alarm for begins, alarm in coming if begins <= now}
        for subject in self._reported - current.keys():
            self._health.clear(subject)
        for subject, message, queue, job_name, state, task in current.values():
            self._health.report(subject, message, queue=queue, job=job_name, state=state, task=task)
        self._reported = set(current)
        return min((begins for begins, _ in coming if begins > now), default=inf)

    def _jobs_troubles(self, now: float) -> Iterator[tuple[float, Alarm]]:
        """Yield each trouble that a job has or may come to have, with the time that it begins."""
        pauses = jobs.pauses(self._db)
        for name, job in self._config.jobs.items():
            if self._standing(job).expected_from > now:  # the clock was set back
                self.expect_from(job, now)
            if job.fault:
                subject = f"the config of {_subject(job)}"
                yield now, Alarm(subject, job.fault, job.queue, name, "trouble")
            if job.expect:
                message = f"it is overdue: no run has succeeded for {text.duration(job.expect)}."
                alarm = Alarm(_subject(job), message, job.queue, name, "overdue")
                since = max(self._standing(job).expected_from, pauses.get(name, 0))
                yield job.overdue_at(since, now), alarm

    def _blockers_troubles(self) -> Iterator[tuple[float, Alarm]]:
        for task in tasks.unfinished_among(self._db, self._blockers()):
            message = (
                f"it is still {task.state}, and has had later runs skipped for a day. "
                f"To end it: spoold cancel {task.id}"
            )
            job = self._config.job_of(task)
            name = job.name if job else None
            alarm = Alarm(task.label, message, task.queue, name, "blocking", task)
            yield self._blockers()[task.id] + _BLOCKING_TOO_LONG, alarm


def _subject(job: Job) -> str:
    return f'job "{job.name}"'
