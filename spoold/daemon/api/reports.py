"""Answers that only read. The daemon gives them; when it is down, a command works them out."""

import os
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import NamedTuple

from spoold import __version__, text
from spoold.channel import Head
from spoold.config import accounts
from spoold.config.paths import Paths
from spoold.daemon.api import figures
from spoold.daemon.queues import Queues
from spoold.errors import WrongUsage
from spoold.model.schedule import weight_in
from spoold.model.task import Attempt, State, Task
from spoold.protocol import documents, messages
from spoold.protocol.documents import Document, timestamp
from spoold.runner import output
from spoold.store import batches, tasks
from spoold.store.history import History

_PIECE = 256 << 10
_LISTED = 100
_RECENT_FAILURES = 10
_STDERR_LINES = 10


class Survey(NamedTuple):
    """What lies in a spool directory."""

    drops: Collection[str]
    left_alone: dict[str, str]


class Live(NamedTuple):
    """What only the daemon knows."""

    troubles: list[str]
    describe: Callable[[Attempt], dict[str, str]]


class Reports:
    def __init__(self, history: History, queues: Queues, paths: Paths, live: Live | None):
        self._history = history
        self._queues = queues
        self._paths = paths
        self._live = live

    def answer(self, request: messages.Request) -> tuple[Head, bytes] | None:
        """None for a request that needs more than the state."""
        match request:
            case messages.Page():
                return self._page(request), b""
            case messages.Look():
                task = self._history.task(request.id)
                return {"task": task, "members": batches.size(self._history.db, task)}, b""
            case messages.Show():
                return self._show(request), b""
            case messages.Source():
                return {}, tasks.source(self._history.db, self._history.task(request.id).id)
            case messages.Output():
                return self._piece(request)
            case messages.Timeline():
                return self._timeline(request), b""
            case messages.Metrics():
                return self._metrics(), b""
        return None

    def status(self, request: messages.Status, surveys: dict[str, Survey]) -> Head:
        tallies, taken = self._history.tallies(), self._history.slots_taken()
        removed = [name for name, t in tallies.items() if t[State.QUEUED] or t[State.RUNNING]]
        queues = [
            self._queue(name, tallies.get(name, Counter()), taken[name], surveys.get(name))
            for name in dict.fromkeys([*self._queues.config.queues, *removed])
        ]
        if request.activity:
            queues = figures.activity(self._history, queues)
        running = sorted(self._history.running(), key=lambda pair: pair[1].started_at)
        return {
            "daemon": self._daemon(),
            "troubles": self._live.troubles if self._live else [],
            "everyones": not self._history.viewer,
            "counts": _by_state(sum(tallies.values(), Counter())),
            "queues": queues,
            "running": [documents.of_task(task) | {"slot": each.slot} for task, each in running],
            "failures": [*map(documents.of_task, self._history.recent_failures(_RECENT_FAILURES))],
        }

    def _page(self, request: messages.Page) -> Head:
        self._queues.require_known(request.queue, self._history)
        last = self._history.last_id() if request.last is None else request.last
        found, reached = self._history.page(request.after, last, request.states, request.queue)
        return {"tasks": found, "reached": reached, "last": last}

    def _show(self, request: messages.Show) -> Head:
        task = self._history.task(request.id)
        spec = tasks.spec(self._history.db, task)
        attempts = self._history.attempts(task)
        options = dict(spec.options)
        if "env" in options:
            options["env"] = sorted(options["env"])  # the values are for the task alone
        line = tasks.source(self._history.db, task.id) if task.kind == "line" else None
        live = self._live and attempts and task.state == State.RUNNING
        return documents.of_task(task) | {
            "kind": task.kind,
            "user": accounts.user_name(task.uid),
            "submitter": accounts.user_name(task.submitter),
            "command": [line[:4096].decode(errors="backslashreplace")] if line else spec.argv,
            "options": options,
            "note": task.note,
            "waiting": self._why_waiting(task) if task.state == State.QUEUED else None,
            "backend": self._live.describe(attempts[-1]) if live and self._live else {},
            "history": [*map(documents.of_attempt, attempts)],
            "stderr": output.tail(
                self._paths.output_of_attempt(task.id, task.attempts), "stderr", _STDERR_LINES
            ),
            "tasks": self._members(task) if task.kind == "batch" else None,
        }

    def _piece(self, request: messages.Output) -> tuple[Head, bytes]:
        if request.stream not in output.STREAMS:
            raise WrongUsage(f'there is no stream "{request.stream}".')
        task = self._history.task(request.id)
        directory = self._paths.output_of_attempt(task.id, request.attempt)
        data, offset = output.read(directory, request.stream, max(request.offset, 0), _PIECE)
        return {"offset": offset}, data

    def _timeline(self, request: messages.Timeline) -> Head:
        self._queues.require_known(request.queue, self._history)
        return figures.timeline(self._history, self._queues, request)._asdict()

    def _metrics(self) -> Head:
        troubles = len(self._live.troubles) if self._live else 0
        queues = figures.metrics(self._history, self._queues)
        return {"up": bool(self._live), "troubles": troubles, "queues": queues}

    def _daemon(self) -> Document:
        if not self._live:
            return {"state": "down", "pid": None, "version": None}
        state = "stopping" if self._queues.stopping else "running"
        return {"state": state, "pid": os.getpid(), "version": __version__}

    def _queue(self, name: str, tally: Counter[str], taken: int, survey: Survey | None) -> Document:
        queue = self._queues.config.queues.get(name)
        drops, left_alone = survey or Survey([], {})
        return {
            "name": name,
            "spool": queue and queue.spool,
            "backend": queue and queue.backend,
            "slots": self._queues.slots(queue) if queue else 0,
            "taken": taken,
            "paused": self._queues.is_paused(name),
            "obstacle": self._queues.obstacle(name),
            "counts": _by_state(tally),
            "dropped": len(drops),
            "left_alone": [
                {"name": text.unicode(file), "reason": left_alone[file]}
                for file in sorted(left_alone)[:_LISTED]
            ],
            "left_alone_count": len(left_alone),
        }

    def _members(self, batch: Task) -> Document:
        db = self._history.db
        progress = batches.progress(db, batch.id)
        return {
            "total": progress.total,
            "ended": progress.ended,
            "succeeded": progress.succeeded,
            "stage": batches.current_stage(db, batch.id),
            "unsuccessful": [*map(documents.of_task, batches.unsuccessful(db, batch.id, _LISTED))],
        }

    def _why_waiting(self, task: Task) -> str:
        if task.hold == "after":
            unmet = [each.label for each in self._history.needs(task) if not each.ended_at]
            return f"it is to run after {', '.join(unmet[:5])}{', ...' if unmet[5:] else ''}"
        if task.hold in ("delay", "at") and task.not_before:
            what = "its next attempt is delayed" if task.attempts else "it is delayed"
            left = text.duration(max(task.not_before - time.time(), 0))
            return f"{what} until {(timestamp(task.not_before) or '')[:19]} (in {left})"
        if task.hold == "stage" and task.batch:
            batch = self._history.task(task.batch)
            if batch.hold:
                return f"{batch.label} waits: {self._why_waiting(batch)}"
            stage = batches.current_stage(self._history.db, batch.id)
            return f"it is in stage {task.stage}, and stage {stage} of {batch.label} has not ended"
        return self._why_no_slot(task)

    def _why_no_slot(self, task: Task) -> str:
        if not self._live:
            return "the daemon is not running"
        if obstacle := self._queues.obstacle(task.queue):
            return obstacle
        slots = self._queues.slots(self._queues.named(task.queue))
        free = max(slots - self._history.slots_taken()[task.queue], 0)
        needed = weight_in(slots, task.weight)
        if free < needed:
            supply = f'queue "{task.queue}" has {free} of {slots} free'
            return f"it needs {text.count(needed, 'slot')}, and {supply}"
        if self._live.troubles:
            return f"the daemon is in trouble: {self._live.troubles[0]}"
        return "a task ahead of it needs more slots than are free"


def _by_state(tally: Counter[str]) -> dict[str, int]:
    return {state: tally[state] for state in State}
