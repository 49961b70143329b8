"""The rows of tasks. Every change of a task's state is one of three statements here."""

import json
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from spoold.model import options
from spoold.model.launch import Result
from spoold.model.task import FAILURES, Context, Hold, Spec, State, Task
from spoold.store.database import Database

_NO_RESULT = Result("exit")


class Event(NamedTuple):
    """Told once it is durable."""

    what: Literal["accepted", "started", "deferred", "ended"]
    task: Task
    duration: float | None = None
    detail: str | None = None


def get(db: Database, task_id: int) -> Task | None:
    row = db.one("SELECT * FROM tasks WHERE id = ?", task_id)
    return Task._make(row) if row else None


def select(db: Database, rest: str, *parameters: object) -> list[Task]:
    return [*map(Task._make, db.rows(f"SELECT tasks.* FROM {rest}", *parameters))]


def source(db: Database, task_id: int) -> bytes:
    stored: bytes = db.value("SELECT source FROM bodies WHERE task = ?", task_id)
    return stored


def spec(db: Database, task: Task) -> Spec:
    return _complete(db, task, _spec(db, task.id))


def body(db: Database, task: Task) -> tuple[Spec, bytes]:
    """The spec and the source, in one query."""
    own, source = db.rows("SELECT spec, source FROM bodies WHERE task = ?", task.id)[0]
    return _complete(db, task, _parse(own)), source


def _complete(db: Database, task: Task, own: Spec) -> Spec:
    if task.batch is None:
        return own
    shared = _spec(db, task.batch)
    return own._replace(options=options.merge(shared.options, own.options), context=shared.context)


def _spec(db: Database, task_id: int) -> Spec:
    return _parse(db.value("SELECT spec FROM bodies WHERE task = ?", task_id))


def _parse(text: str) -> Spec:
    found = Spec(*json.loads(text))
    return found._replace(context=Context(*found.context)) if found.context else found


class Tasks:
    def __init__(self, db: Database, listener: Callable[[Event], None]) -> None:
        self.db = db
        self.alerting: set[str] = set()  # the queues that have an `on_failure`
        self._listener = listener

    def tell(self, event: Event) -> None:
        self.db.on_commit(partial(self._listener, event))

    def add(self, task: Task, spec: Spec, source: bytes) -> Task:
        """An id of 0 takes the next."""
        task_id = self.db.insert("tasks", (task.id or None, *task[1:]))
        self.db.insert("bodies", (task_id, json.dumps(spec), source))
        return Task(task_id, *task[1:])

    def hold(self, task: Task, hold: Hold | None) -> None:
        self.db.run("UPDATE tasks SET hold = ? WHERE id = ?", hold, task.id)

    def run(self, task: Task, now: float) -> Task:
        self.db.run(
            "UPDATE tasks SET state = 'running', started_at = ?, attempts = attempts + 1"
            " WHERE id = ?",
            now,
            task.id,
        )
        return task._replace(state=State.RUNNING, started_at=now, attempts=task.attempts + 1)

    def queue_again(self, task: Task) -> Task:
        """With the hold, the time and the counts that `task` has been given."""
        self.db.run(
            """UPDATE tasks SET state = 'queued', hold = ?, not_before = ?, attempts = ?,
                   retries_used = ?, reason = NULL, started_at = NULL, ended_at = NULL,
                   exit_code = NULL, signal = NULL
               WHERE id = ?""",
            *(task.hold, task.not_before, task.attempts, task.retries_used, task.id),
        )
        return task._replace(state=State.QUEUED, reason=None, ended_at=None)

    def end(
        self,
        task: Task,
        verdict: tuple[State, str | None],
        now: float,
        result: Result = _NO_RESULT,
    ) -> Task:
        state, reason = verdict
        self.db.run(
            """UPDATE tasks SET state = ?, reason = ?, ended_at = ?, exit_code = ?, signal = ?,
                   hold = NULL
               WHERE id = ?""",
            *(state.value, reason, now, result.exit_code, result.signal, task.id),
        )
        ended = task._replace(state=state, reason=reason, ended_at=now)
        self.announce_end(ended, result)
        return ended

    def announce_end(self, task: Task, result: Result = _NO_RESULT) -> None:
        # A batch answers for its tasks, and a fan-out's caller has its exit status.
        answers_for_itself = task.batch is None and task.kind != "borrowed"
        if task.state in FAILURES and answers_for_itself and task.queue in self.alerting:
            self.db.insert("alerts", (None, task.id, task.state, task.reason, None, None))
        self.tell(Event("ended", task, result.duration, result.note))
