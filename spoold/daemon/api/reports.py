"""Answers that only read. The daemon gives them; when it is down, a command works them out."""

import os
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from spoold import __version__, text
from spoold.config import accounts
from spoold.config.paths import Paths
from spoold.daemon.api import figures
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import Answering, Router
from spoold.health import Health
from spoold.intake.directory import Survey
from spoold.model.task import Attempt, State, Task
from spoold.protocol import documents
from spoold.protocol.bars import Record
from spoold.protocol.documents import Document
from spoold.protocol.queries import (
    Look,
    Metrics,
    Page,
    Row,
    Script,
    Show,
    Source,
    Status,
    TaskPage,
    Timeline,
)
from spoold.runner import output
from spoold.scheduler.core import Scheduler
from spoold.store import batches, tasks
from spoold.store.history import History

_LISTED = 100
_RECENT_FAILURES = 10
_STDERR_LINES = 10


class Live(NamedTuple):
    """What only a running daemon knows."""

    health: Health
    describe: Callable[[Attempt], dict[str, str]]
    surveys: Callable[[Caller], Answering[dict[str, Survey]]]


class Reports:
    def __init__(self, scheduler: Scheduler, paths: Paths, live: Live | None) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._paths = paths
        self._live = live

    def register(self, router: Router) -> None:
        router.add(Status, self._status)
        router.add(Page, self._page)
        router.add(Look, self._look)
        router.add(Show, self._show)
        router.add(Source, self._source)
        router.add(Timeline, self._timeline)
        router.add(Metrics, self._metrics)

    def _status(self, caller: Caller, request: Status) -> Answering[Document]:
        surveys = (yield from self._live.surveys(caller)) if self._live else {}
        return self.status(caller, request, surveys)

    def status(self, caller: Caller, request: Status, surveys: dict[str, Survey]) -> Document:
        history = History(self._db, caller.viewer)
        tallies, taken = history.tallies(), history.slots_taken()
        removed = [name for name, t in tallies.items() if t[State.QUEUED] or t[State.RUNNING]]
        queues = [
            self._queue(name, tallies.get(name, Counter()), taken[name], surveys.get(name))
            for name in dict.fromkeys([*self._queues.config.queues, *removed])
        ]
        if request.activity:
            queues = figures.activity(history, queues)
        running = sorted(history.running(), key=lambda pair: pair[1].started_at)
        return {
            "daemon": self._daemon(),
            "troubles": self._troubles(caller),
            "everyones": not history.viewer,
            "counts": _by_state(sum(tallies.values(), Counter())),
            "queues": queues,
            "running": [documents.of_task(task) | {"slot": each.slot} for task, each in running],
            "failures": [*map(documents.of_task, history.recent_failures(_RECENT_FAILURES))],
        }

    def _page(self, caller: Caller, request: Page) -> TaskPage:
        history = History(self._db, caller.viewer)
        history.require_queue(request.queue, self._queues.config.queues)
        last = history.last_id() if request.last is None else request.last
        return TaskPage(*history.page(request.after, last, request.states, request.queue), last)

    def _look(self, caller: Caller, request: Look) -> Row:
        task = History(self._db, caller.viewer).task(request.id)
        return Row(task, batches.size(self._db, task))

    def _source(self, caller: Caller, request: Source) -> Script:
        return Script(tasks.source(self._db, History(self._db, caller.viewer).task(request.id).id))

    def _show(self, caller: Caller, request: Show) -> Document:
        history = History(self._db, caller.viewer)
        task = history.task(request.id)
        spec = tasks.spec(self._db, task)
        attempts = history.attempts(task)
        options = dict(spec.options)
        if "env" in options:
            options["env"] = sorted(options["env"])  # the values are for the task alone
        line = tasks.source(self._db, task.id) if task.kind == "line" else None
        live = self._live and attempts and task.state == State.RUNNING
        return documents.of_task(task) | {
            "kind": task.kind,
            "user": accounts.user_name(task.uid),
            "submitter": accounts.user_name(task.submitter),
            "command": [line[:4096].decode(errors="backslashreplace")] if line else spec.argv,
            "options": options,
            "note": task.note,
            "waiting": self._why_waiting(caller, task) if task.state == State.QUEUED else None,
            "backend": self._live.describe(attempts[-1]) if live and self._live else {},
            "history": [*map(documents.of_attempt, attempts)],
            "stderr": output.tail(
                self._paths.output_of_attempt(task.id, task.attempts), "stderr", _STDERR_LINES
            ),
            "tasks": self._members(task) if task.kind == "batch" else None,
        }

    def _timeline(self, caller: Caller, request: Timeline) -> Record:
        history = History(self._db, caller.viewer)
        history.require_queue(request.queue, self._queues.config.queues)
        return figures.timeline(history, self._queues, request)

    def _metrics(self, caller: Caller, request: Metrics) -> Document:
        queues = figures.metrics(History(self._db, caller.viewer), self._queues)
        return {"up": bool(self._live), "troubles": len(self._troubles(caller)), "queues": queues}

    def _troubles(self, caller: Caller) -> list[str]:
        troubles = self._live.health.troubles() if self._live else []
        if troubles and not caller.is_admin:  # they may name other users' files
            return ["something is wrong; `sudo spoold status` says what"]
        return troubles

    def _daemon(self) -> Document:
        if not self._live:
            return {"state": "down", "pid": None, "version": None}
        state = "stopping" if self._queues.stopping else "running"
        return {"state": state, "pid": os.getpid(), "version": __version__}

    def _queue(self, name: str, tally: Counter[str], taken: int, survey: Survey | None) -> Document:
        queue = self._queues.config.queues.get(name)
        survey = survey or Survey([], {})
        drops, left_alone = survey.drops, survey.left_alone
        closed = self._scheduler.gates.check(name, self._scheduler.now())
        return {
            "name": name,
            "spool": queue and queue.spool,
            "backend": queue and queue.backend,
            "slots": self._queues.slots(name),
            "taken": taken,
            "paused": self._queues.is_paused(name),
            "obstacle": closed and closed.why,
            "counts": _by_state(tally),
            "dropped": len(drops),
            "left_alone": [
                {"name": text.unicode(file), "reason": left_alone[file]}
                for file in sorted(left_alone)[:_LISTED]
            ],
            "left_alone_count": len(left_alone),
        }

    def _members(self, batch: Task) -> Document:
        db = self._db
        progress = batches.progress(db, batch.id)
        return {
            "total": progress.total,
            "ended": progress.ended,
            "succeeded": progress.succeeded,
            "stage": batches.current_stage(db, batch.id),
            "unsuccessful": [*map(documents.of_task, batches.unsuccessful(db, batch.id, _LISTED))],
        }

    def _why_waiting(self, caller: Caller, task: Task) -> str:
        if not self._live and not task.hold:
            return "the daemon is not running"
        if wait := self._scheduler.explain(task):
            return wait.why
        if troubles := self._troubles(caller):
            return f"the daemon is in trouble: {troubles[0]}"
        return "a task ahead of it needs more slots than are free"


def _by_state(tally: Counter[str]) -> dict[str, int]:
    return {state: tally[state] for state in State}
