"""The trouble of a scheduled run that has waited an hour for a slot."""

from functools import partial
from itertools import islice

from spoold.model.task import Event, State, Task
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler
from spoold.scheduler.explanation import explain
from spoold.store import jobs, tasks

_TOO_LONG = 3600.0
_PIECE = 100  # runs in one look


class Starvation:
    """Reports each job that has such runs, until all of them have started or ended.

    For each queued scheduled run it holds the time since which that has lacked only a slot. A wait
    for anything else, such as a window or a pause, was asked for, and starts the hour anew. A new
    daemon counts from the run's acceptance. The service calls `look` every few seconds.
    """

    def __init__(self, scheduler: Scheduler, health: Health) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._health = health
        self._since = self._db.cached(self._load)  # by id, in the order of the next looks
        self._reported: dict[int, str] = {}  # the subjects of our troubles, by id
        scheduler.observe(self._observe_arrival, "accepted", "deferred", "postponed", "reopened")
        scheduler.observe(self._observe_departure, "started", "ended")

    def look(self) -> None:
        """See what the next few runs wait for."""
        now, waiting = self._scheduler.now(), self._since()
        for run_id in [*islice(waiting, _PIECE)]:
            run = self._scheduler.task(run_id)
            first = tasks.get(self._db, run_id + 1) if run.kind == "batch" else run
            wait = explain(self._scheduler, first or run)
            since = waiting.pop(run_id)
            waiting[run_id] = min(since, now) if wait.cause == "slots" else wait.until or now
            if now - waiting[run_id] >= _TOO_LONG:
                subject = self._reported[run_id] = f'the start of job "{run.name}"'
                message = f"a run has waited an hour for a slot: {wait.why}."
                self._health.report(subject, message, queue=run.queue, job=run.name, task=run)

    def _load(self) -> dict[int, float]:
        runs = jobs.unfinished(self._db, self._scheduler.queues.config.jobs)
        return {run.id: run.not_before or run.accepted_at for run in filter(self._is_waiting, runs)}

    def _is_waiting(self, task: Task) -> bool:
        is_job = task.state == State.QUEUED and task.name in self._scheduler.queues.config.jobs
        return is_job and tasks.spec(self._db, task).origin == "schedule"

    def _observe_arrival(self, event: Event) -> None:
        if self._is_waiting(event.task):
            self._since()[event.task.id] = self._scheduler.now()

    def _observe_departure(self, event: Event) -> None:
        task = event.task
        run_id = task.batch if task.batch and event.what == "started" else task.id
        self._since().pop(run_id, None)
        if run_id in self._reported:
            self._db.on_commit(partial(self._end_trouble, run_id))

    def _end_trouble(self, run_id: int) -> None:
        if (subject := self._reported.pop(run_id, "")) not in self._reported.values():
            self._health.clear(subject)
