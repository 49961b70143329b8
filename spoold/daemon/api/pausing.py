"""Answering `pause` and `resume`, of queues and of jobs."""

from collections.abc import Callable, Iterable, Iterator
from math import inf

from spoold.config import accounts
from spoold.config.job import Job
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.daemon.api.waiting import Enclosure
from spoold.errors import NotFound, Refusal
from spoold.jobs.calendar import Calendar
from spoold.jobs.watch import JobWatch
from spoold.model import options
from spoold.model.task import State, Task
from spoold.protocol.commands import Drain, Drained, Pause, Paused
from spoold.reporting import journal, text
from spoold.scheduler.core import Scheduler
from spoold.store import jobs, tasks
from spoold.system.loop import Flag, Loop, Steps

_POLL = 0.1


class Pausing:
    """Answers `pause`, `pause --wait` and `resume`. Only an administrator may ask."""

    def __init__(
        self,
        loop: Loop,
        scheduler: Scheduler,
        enclosure: Enclosure,
        outlast_reuse: Callable[[], Iterable[Flag]],
        calendar: Calendar,
        watch: JobWatch,
    ) -> None:
        """Take `outlast_reuse`, which waits until no fan-out can start a command without asking.

        So a queue's pause holds by the time that it is answered.
        """
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._enclosure = enclosure
        self._outlast_reuse = outlast_reuse
        self._calendar = calendar
        self._watch = watch

    @answers(Pause)
    def _pause(self, caller: Caller, request: Pause) -> Steps[Paused]:
        access.require_admin(caller)
        now = self._scheduler.now()
        end = now + request.span if request.span else request.until
        if end is not None and end <= now:
            raise Refusal("the time for --until has passed. Give one that is to come.")
        if request.job is None:
            names = self._queue_names(request.queue)
            self._queues.pause(names, (end or inf) if request.paused else 0)
            reply = Paused([f"queue {name}" for name in names], end)
        else:
            job = self._job(request.job)
            with self._db.transaction():
                if request.paused:
                    jobs.save_pause(self._db, job.name, end or inf)
                elif self._is_job_paused(job.name):  # its schedule and `expect` count from now
                    jobs.remove_pause(self._db, job.name)
                    jobs.remove_schedule(self._db, job.name)
                    self._watch.expect_from(job, now)
            self._calendar.plan_again()
            self._watch.look_again()
            reply = Paused([f"job {job.name}"], end, lacks_schedule=not job.schedule)
        action = f"{'paused' if request.paused else 'resumed'} {', '.join(reply.subjects)}"
        ending = f" {text.until(end, now)}" if end else ""
        journal.info(f"{accounts.user_name(caller.uid)} {action}{ending}")
        yield from self._outlast_reuse()
        return reply

    @answers(Drain)
    def _drain(self, caller: Caller, request: Drain) -> Steps[Drained]:
        access.require_admin(caller)
        own = self._enclosure(caller, request.token)  # a task cannot wait for its own end
        # It lends its slot as any wait does, since what still runs may be waiting for one.
        with self._enclosure.watch(caller, [], request.token, is_bare=False) as waiter:
            while busy := self._busy(request, own):
                if not self._is_paused(request):
                    raise Refusal(f"the pause has ended, and this still runs: {text.some(busy)}.")
                yield self._loop.after(_POLL)
            yield lambda: self._scheduler.waits.is_over(waiter)
        if request.job is None:
            return Drained(sorted({*self._weightless(self._queue_names(request.queue))}))
        runs = (
            run for run in jobs.unfinished(self._db, [request.job]) if run.state == State.QUEUED
        )
        return Drained([run.label for run in runs if self._is_meant(run, request)])

    def _busy(self, request: Drain, own: str | None) -> list[str]:
        running = self._scheduler.ledger.occupancy().by_token
        others = (each.task for token, each in running.items() if token != own)
        return [task.label for task in others if self._is_meant(task, request)]

    def _is_meant(self, task: Task, request: Drain) -> bool:
        """Tell whether a task is in the queues, or part of a run of the job, that are drained."""
        if request.job is None:
            return task.queue in self._queue_names(request.queue)
        job = self._queues.config.job_of(self._scheduler.task(task.batch) if task.batch else task)
        return bool(job and job.name == request.job)

    def _is_paused(self, request: Drain) -> bool:
        if request.job is not None:
            return self._is_job_paused(request.job)
        ends = map(self._queues.paused_until, self._queue_names(request.queue))
        return self._scheduler.now() < min(ends)

    def _is_job_paused(self, name: str) -> bool:
        return self._scheduler.now() < jobs.pauses(self._db).get(name, 0)

    def _weightless(self, queues: list[str]) -> Iterator[str]:
        """Name the work of weight 0 that is known to be coming, and that no pause of a queue stops.

        The config tells of jobs. What else recurs, as a line of a crontab does, only history tells.
        """
        config, pauses, now = self._queues.config, jobs.pauses(self._db), self._scheduler.now()
        for name in queues:
            if config.queues[name].options.get("weight") == 0:
                yield f"any task of queue {name}"
        for name, job in config.jobs.items():
            weight = options.merge(config.queue_of(job).options, job.options).get("weight")
            if weight == 0 and job.schedule and job.queue in queues and pauses.get(name, 0) <= now:
                yield name
        for name, queue, is_queued in tasks.weightless(self._db):
            is_scheduled = name in config.jobs and config.jobs[name].schedule
            if queue in queues and (is_queued or not is_scheduled):
                yield name

    def _queue_names(self, name: str | None) -> list[str]:
        config = self._queues.config
        if name in config.jobs and name not in config.queues:
            raise Refusal(f'"{name}" is a job, not a queue. Put --job before its name.')
        return [self._queues.named(name).name] if name else list(config.queues)

    def _job(self, name: str) -> Job:
        known = self._queues.config.jobs
        if name not in known:
            hint = text.suggestion(name, known) if known else "The config has no jobs."
            raise NotFound(f'there is no job "{name[:60]}". {hint}')
        return known[name]
