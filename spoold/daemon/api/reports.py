"""Answers that only read. The daemon gives them; when it is down, a command works them out."""

import heapq
import os
from collections import Counter
from collections.abc import Callable
from itertools import islice
from math import inf
from typing import NamedTuple

from spoold import __version__
from spoold.alerts import audience
from spoold.config import accounts
from spoold.config.hot_folder import HotFolder
from spoold.config.paths import Paths
from spoold.daemon.api import figures
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.intake.hot_folder import whereabouts
from spoold.intake.survey import Survey
from spoold.jobs import status
from spoold.model.task import Attempt, State, Task
from spoold.output.limit import usage
from spoold.output.stream import tail
from spoold.protocol import queries, reports
from spoold.protocol.bars import TimelineReport
from spoold.protocol.messages import Table
from spoold.protocol.summary import TaskSummary
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.scheduler.explanation import explain, place_in_line
from spoold.store import batches, tasks
from spoold.store.history import History
from spoold.system.loop import Steps

_LISTED = 100
_ARRIVING = 5
_RECENT_FAILURES = 10
_STDERR_LINES = 10
_EARLIER_RUNS = 10
_LONGEST_LINE = 1 << 16


class Present(NamedTuple):
    """What the database does not tell. A command that has no daemon makes do with less."""

    troubles: Callable[[], list[str]]
    surveys: Callable[[Caller], Steps[dict[str, Survey]]]
    describe: Callable[[Attempt], dict[str, str]] = lambda _: {}
    is_live: bool = False


class Reports:
    """Answers `status`, `top`, `list`, `show`, `timeline` and `metrics`."""

    def __init__(self, scheduler: Scheduler, paths: Paths, present: Present) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._paths = paths
        self._present = present

    @answers(queries.Status)
    def _status(self, caller: Caller, request: queries.Status) -> Steps[reports.StatusReport]:
        surveys = yield from self._present.surveys(caller)
        describe = self._present.describe
        history = History(self._db, caller.viewer)
        tallies, taken = history.tallies(), history.slots_taken()
        removed = [name for name, t in tallies.items() if t[State.QUEUED] or t[State.RUNNING]]
        running = sorted(history.running(), key=lambda pair: pair[1].started_at)
        return reports.StatusReport(
            daemon=self._daemon(),
            troubles=self._troubles(caller),
            unheard=audience.warning(self._queues.config, self._paths) if caller.is_admin else None,
            output=self._output(),
            everyones=not history.viewer,
            counts=_by_state(sum(tallies.values(), Counter())),
            queues=[
                self._queue(name, tallies.get(name, Counter()), taken[name], surveys.get(name))
                for name in dict.fromkeys([*self._queues.config.queues, *removed])
            ],
            running=[
                reports.RunningTask(history.summary(task), each.slot, describe(each).get("held_by"))
                for task, each in running
            ],
            failures=history.recent_failures(_RECENT_FAILURES),
        )

    @answers(queries.Activity)
    def _activity(self, caller: Caller, request: queries.Activity) -> Steps[reports.ActivityReport]:
        status = yield from self._status(caller, queries.Status())
        return figures.activity(History(self._db, caller.viewer), status)

    @answers(queries.Listing)
    def _listing(self, caller: Caller, request: queries.Listing) -> queries.Listed:
        history = History(self._db, caller.viewer, request.only.owner)
        history.require_queue(request.only.queue, self._queues.config.queues)
        last = history.last_id() if request.last is None else request.last
        found, reached = history.listing(max(request.after, 0), last, request.only)
        return queries.Listed(Table(found), reached, last)

    @answers(queries.Look)
    def _look(self, caller: Caller, request: queries.Look) -> queries.Row:
        task = History(self._db, caller.viewer).task(request.id)
        return queries.Row(task, batches.size(self._db, task))

    @answers(queries.Summarize)
    def _summarize(self, caller: Caller, request: queries.Summarize) -> TaskSummary:
        history = History(self._db, caller.viewer)
        return history.summary(history.task(request.id))

    @answers(queries.GetScript)
    def _source(self, caller: Caller, request: queries.GetScript) -> queries.Script:
        return queries.Script(
            tasks.source(self._db, History(self._db, caller.viewer).task(request.id).id)
        )

    @answers(queries.Show)
    def _show(self, caller: Caller, request: queries.Show) -> reports.TaskDetails:
        history = History(self._db, caller.viewer)
        task = history.task(request.id)
        spec = tasks.spec(self._db, task)
        attempts = history.attempts(task)
        options = dict(spec.options)
        if task.priority != options.get("priority", 0):  # `spoold priority` has changed it
            options["priority"] = task.priority
        if "env" in options:
            options["env"] = sorted(options["env"])  # the values are for the task alone
        command = spec.argv
        if task.kind == "data" and command:
            command = [HotFolder.handler_in(command)]
        elif task.kind == "line":
            line = tasks.source(self._db, task.id)[:_LONGEST_LINE]
            command = [line.decode(errors="backslashreplace")]
        wait = None
        if task.state == State.QUEUED:
            wait = explain(self._scheduler, task, self._present.is_live, self._troubles(caller))
        file = whereabouts.of_task(self._db, task.id) if task.kind == "data" else None
        output = self._paths.output_of_attempt(task.id, task.attempts)
        is_gone = task.kind == "data" and not file
        is_running = attempts and task.state == State.RUNNING
        return reports.TaskDetails(
            task=TaskSummary.of(task, command),
            user=accounts.user_name(task.uid),
            submitter=accounts.user_name(task.submitter),
            options=options,
            note=text.unicode(whereabouts.why_gone(self._db, task.id)) if is_gone else task.note,
            file=file and text.unicode(file),
            waiting=wait.why if wait else None,
            waiting_for=wait.cause if wait else None,
            waiting_until=wait.until if wait else None,
            place=place_in_line(self._scheduler, task) if wait else None,
            backend=self._present.describe(attempts[-1]) if is_running else {},
            history=[*map(_attempt_summary, attempts)],
            stderr=tail(output, "stderr", _STDERR_LINES),
            tasks=self._members(history, task) if task.kind == "batch" else None,
            earlier=history.earlier_runs(task, _EARLIER_RUNS),
        )

    @answers(queries.Timeline)
    def _timeline(self, caller: Caller, request: queries.Timeline) -> TimelineReport:
        history = History(self._db, caller.viewer)
        history.require_queue(request.queue, self._queues.config.queues)
        return figures.timeline(history, self._queues, request)

    @answers(queries.Metrics)
    def _metrics(self, caller: Caller, request: queries.Metrics) -> reports.MetricsReport:
        return reports.MetricsReport(
            up=self._present.is_live,
            troubles=len(self._troubles(caller)),
            output=self._output(),
            queues=figures.metrics(History(self._db, caller.viewer), self._queues),
            jobs=[
                reports.JobMetrics(job.name, job.last_success_at, job.last_duration, job.overdue)
                for job in status.configured(self._db, self._queues.config, caller.viewer)
            ],
        )

    def _troubles(self, caller: Caller) -> list[str]:
        troubles = self._present.troubles()
        if troubles and not caller.is_admin:  # they may name other users' files
            return ["something is wrong; `sudo spoold status` says what"]
        return troubles

    def _output(self) -> reports.StoredOutput:
        return usage(self._db, self._paths, self._queues.config)

    def _daemon(self) -> reports.DaemonStatus:
        if not self._present.is_live:
            return reports.DaemonStatus("down", None, None)
        is_stopping = self._queues.stopping
        return reports.DaemonStatus(
            "stopping" if is_stopping else "running", os.getpid(), __version__
        )

    def _queue(
        self, name: str, tally: Counter[str], taken: int, survey: Survey | None
    ) -> reports.QueueStatus:
        queue = self._queues.config.queues.get(name)
        survey = survey or Survey([], {})
        left_alone = survey.left_alone
        now, paused_until = self._scheduler.now(), self._queues.paused_until(name)
        closed = self._scheduler.gates.check(name, now)
        return reports.QueueStatus(
            name=name,
            spool=queue.spool if queue and queue.spool else None,
            backend=queue.backend if queue else None,
            slots=self._queues.slots(name),
            taken=taken,
            paused=now < paused_until,
            paused_until=paused_until if now < paused_until < inf else None,
            obstacle=closed.why if closed else None,
            counts=_by_state(tally),
            protection=survey.protection.level if survey.protection else None,
            protection_cause=survey.protection.cause if survey.protection else None,
            spool_used=survey.was_used or bool(survey.drops),
            dropped=len(survey.drops),
            arriving=[*map(text.unicode, islice(survey.drops, _ARRIVING))],
            left_alone=[
                reports.LeftAlone(text.unicode(file), left_alone[file])
                for file in heapq.nsmallest(_LISTED, left_alone)
            ],
            left_alone_count=len(left_alone),
        )

    def _members(self, history: History, batch: Task) -> reports.BatchSummary:
        db = self._db
        progress = batches.progress(db, batch.id)
        return reports.BatchSummary(
            total=progress.total,
            ended=progress.ended,
            succeeded=progress.succeeded,
            stage=batches.current_stage(db, batch.id),
            unsuccessful=[*map(history.summary, batches.unsuccessful(db, batch.id, _LISTED))],
        )


def _attempt_summary(attempt: Attempt) -> reports.AttemptSummary:
    return reports.AttemptSummary._make(
        getattr(attempt, name) for name in reports.AttemptSummary._fields
    )


def _by_state(tally: Counter[str]) -> dict[str, int]:
    return {state: tally[state] for state in State if tally[state] or state != State.RELEASED}
