"""A task's life, from acceptance to its end. Each method belongs inside a transaction."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from spoold import text
from spoold.errors import Refusal
from spoold.model.launch import Result
from spoold.model.options import Options
from spoold.model.task import CHANGES, RETRIED, Attempt, Spec, State, Task, verdict
from spoold.store import batches, tasks
from spoold.store.database import Database
from spoold.store.holds import Holds
from spoold.store.tasks import Event, Tasks

DURATION_BOUNDS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 86400, math.inf)

_DEFAULTS = Options()


class Proposal(NamedTuple):
    """A task or batch that has been checked, and lacks only an id."""

    task: Task
    spec: Spec
    source: bytes = b""
    total: int = 0  # a batch's tasks


class Running(NamedTuple):
    task: Task
    attempt: Attempt


class Ledger:
    def __init__(self, db: Database, listener: Callable[[Event], None]) -> None:
        self.db = db
        self.rows = Tasks(db, listener)
        self.holds = Holds(self.rows)
        self.batches = self.holds.batches
        # These mirror the attempts that have not ended.
        self.running: dict[str, Running] = {}  # by token
        self.taken: Counter[str] = Counter()  # slots, by queue
        self._slots: defaultdict[str, set[int]] = defaultdict(set)
        for row in db.rows(
            "SELECT * FROM attempts INDEXED BY attempts_by_end WHERE ended_at IS NULL"
        ):
            attempt = Attempt._make(row)
            self._occupy(Running(self.task(attempt.task), attempt))

    def accept(self, proposal: Proposal, needs: Sequence[int] = ()) -> Task:
        task, spec, source, total = proposal
        options, now = Options(**spec.options), task.accepted_at
        if options.delay:
            self.holds.follow_clock()  # first, or this delay would be moved too
        key = options.unique_key(task.name)
        twin = self._twin(task, key)
        task = task._replace(
            priority=options.priority,
            weight=options.weight,
            hold="after" if needs else None,
            not_before=options.not_before(now) if options.delay or options.at else None,
            unique_key=None if twin else key,
        )
        task = self.rows.add(task, spec, source)
        self.rows.tell(Event("accepted", task, detail=text.count(total, "task") if total else None))
        if task.kind == "batch":
            self.batches.add(task, total, options.keep_going)
        for needed in set(needs):
            self.db.insert("dependencies", (task.id, needed))
        if twin:
            self.holds.dismiss(task, State.SKIPPED, f"{twin.label} has the same unique key", now)
        elif needs or task.not_before:
            self.holds.review([task], now)
        return task

    def reject(self, proposal: Proposal, reason: str) -> Task:
        task = proposal.task
        task = task._replace(state=State.REJECTED, reason=reason, ended_at=task.accepted_at)
        task = self.rows.add(task, proposal.spec, b"")
        self.rows.announce_end(task)
        return task

    def withdraw(self, task: Task) -> None:
        """Undo an acceptance that nothing has built on yet."""
        self.db.run("DELETE FROM tasks WHERE id = ?", task.id)

    def ready(self, queue: str, limit: int) -> list[Task]:
        return tasks.select(
            self.db,
            "tasks INDEXED BY ready WHERE queue = ? AND state = 'queued' AND hold IS NULL"
            " AND kind != 'batch' ORDER BY priority DESC, id LIMIT ?",
            *(queue, limit),
        )

    def free_slot(self, queue: str) -> int:
        used = self._slots[queue]
        return next(slot for slot in range(1, len(used) + 2) if slot not in used)

    def start(self, task: Task, attempt: Attempt) -> Running:
        """The attempt may begin once this is committed."""
        self.db.insert("attempts", attempt)
        task = self.rows.run(task, attempt.started_at)
        if task.batch and (batch := self.task(task.batch)).state == State.QUEUED:
            self.rows.run(batch, attempt.started_at)
        running = Running(task, attempt)
        self._occupy(running)
        self.db.on_rollback(partial(self._vacate, running))
        self.rows.tell(Event("started", task))
        return running

    def finish(self, token: str, result: Result, now: float) -> None:
        task, attempt = running = self.running[token]
        self._vacate(running)
        self.db.on_rollback(partial(self._occupy, running))
        if result.ending == "postponed" and task.kind != "borrowed":
            self._undo_start(task, attempt, now)
            return
        ended_at = result.ended_at or now
        duration = max(now - attempt.started_at, 0) if result.duration is None else result.duration
        options = _DEFAULTS  # a success needs none, and is the common case
        if result.ending != "exit" or result.exit_code != 0:
            options = Options(**tasks.spec(self.db, task).options)
        state, reason = verdict(result, options.timeout)
        result = result._replace(ended_at=ended_at, duration=duration)
        self._record(running, result, state, reason)
        pause = options.pause_before_retry(task.retries_used)
        if pause is None or state not in RETRIED or attempt.cancelled:
            self.holds.follow_up(self.rows.end(task, (state, reason), ended_at, result), now)
            return
        used = task.retries_used + 1
        task = task._replace(hold="delay", not_before=now + pause, retries_used=used)
        detail = f"{state}: {reason}; next attempt in {text.duration(pause)}"
        self.rows.tell(Event("deferred", self.rows.queue_again(task), duration, detail))

    def cancel(self, task: Task, now: float) -> list[Attempt]:
        """Returns the attempts that their back ends must now end."""
        if task.state == State.CANCELLED:
            return []
        if task.ended_at:
            why = f" ({task.reason})" if task.reason else ""
            raise Refusal(f"{task.label} has already ended: {task.state}{why}.")
        if task.kind == "borrowed":
            raise Refusal(f"{task.label} belongs to a fan-out ({task.note}). Interrupt that.")
        if task.kind == "batch" or task.state == State.QUEUED:
            self.holds.dismiss(task, State.CANCELLED, "it was cancelled", now)
        cut = [each for each in self.running.values() if task.id in (each.task.id, each.task.batch)]
        for running in cut:
            attempt = running.attempt
            self.db.run(
                "UPDATE attempts SET cancelled = 1 WHERE task = ? AND number = ?", *attempt[:2]
            )
            self.running[attempt.token] = Running(running.task, attempt._replace(cancelled=True))
            self.db.on_rollback(partial(self.running.__setitem__, attempt.token, running))
        return [running.attempt for running in cut]

    def retry(self, task: Task, now: float) -> None:
        batch = self.task(task.batch) if task.batch else task
        self._require_retriable(task, batch)
        if task.batch:
            self.rows.queue_again(task._replace(hold="stage", retries_used=0))
            self.batches.stir(batch.id)
        if batch.ended_at:
            self.db.run("UPDATE tasks SET unique_key = ? WHERE id = ?", self._key(batch), batch.id)
            batch = self.rows.queue_again(batch._replace(not_before=None, retries_used=0))
            if batch.kind == "batch":
                self.batches.reopen(batch.id, whole=not task.batch)
            self.holds.review([batch], now)

    def task(self, task_id: int) -> Task:
        task = tasks.get(self.db, task_id)
        assert task
        return task

    def _key(self, task: Task) -> str | None:
        return Options(**tasks.spec(self.db, task).options).unique_key(task.name)

    def _twin(self, task: Task, key: str | None) -> Task | None:
        """Keys are each user's own, or one user could have another's tasks skipped."""
        if key is None:
            return None
        found = tasks.select(
            self.db,
            "tasks INDEXED BY keyed"
            " WHERE queue = ? AND uid = ? AND unique_key = ? AND ended_at IS NULL",
            *(task.queue, task.uid, key),
        )
        return found[0] if found else None

    def _require_retriable(self, task: Task, batch: Task) -> None:
        if not task.ended_at:
            raise Refusal(f"{task.label} is still {task.state}.")
        if task.kind == "borrowed":
            raise Refusal(f"{task.label} was part of a fan-out. Run that again.")
        if State.QUEUED not in CHANGES[State(task.state)]:
            raise Refusal(f"{task.label} ended as {task.state}. Drop or submit it again.")
        if batch.kind == "batch" and not tasks.get(self.db, batch.id + 1):
            raise Refusal(f"{batch.label} is being pruned. Drop or submit it again.")
        if batch.id in self.batches.doomed:
            raise Refusal(f"{batch.label} is being {batches.progress(self.db, batch.id).fate}.")
        if task.stage and not self.batches.would_run(batch.id, task.stage):
            raise Refusal(f"an earlier stage did not succeed. Retry {batch.label}.")
        if batch.ended_at and (twin := self._twin(batch, self._key(batch))):
            raise Refusal(f"{batch.label} has the same unique key as {twin.label}.")

    def _undo_start(self, task: Task, attempt: Attempt, now: float) -> None:
        self.db.run("DELETE FROM attempts WHERE task = ? AND number = ?", *attempt[:2])
        task = self.rows.queue_again(task._replace(attempts=task.attempts - 1))
        if attempt.cancelled:
            self.holds.dismiss(task, State.CANCELLED, "it was cancelled", now)

    def _record(self, running: Running, result: Result, state: State, reason: str | None) -> None:
        task, attempt = running
        self.db.run(
            """UPDATE attempts SET state = ?, reason = ?, ended_at = ?, duration = ?,
                   exit_code = ?, signal = ?, cpu_time = ?, peak_memory = ?, note = ?
               WHERE task = ? AND number = ?""",
            *(state.value, reason, result.ended_at, result.duration),
            *(result.exit_code, result.signal, result.cpu_time, result.peak_memory, result.note),
            *attempt[:2],
        )
        bound = DURATION_BOUNDS[bisect_left(DURATION_BOUNDS, result.duration or 0)]
        self.db.run(
            "INSERT INTO durations VALUES (?, ?, ?, ?, 1, ?) ON CONFLICT"
            " DO UPDATE SET attempts = attempts + 1, seconds = seconds + excluded.seconds",
            *(task.queue, task.uid, task.submitter, bound, result.duration),
        )

    def _occupy(self, running: Running) -> None:
        task, attempt = self.running[running.attempt.token] = running
        self.taken[task.queue] += attempt.weight
        self._slots[task.queue].add(attempt.slot)

    def _vacate(self, running: Running) -> None:
        task, attempt = self.running.pop(running.attempt.token)
        self.taken[task.queue] -= attempt.weight
        self._slots[task.queue].discard(attempt.slot)
