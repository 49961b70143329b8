"""Every change of a task's state: storing it, mirroring it in memory, and announcing it."""

from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, get_args

from spoold.model.launch import Result
from spoold.model.task import Attempt, Body, Change, Event, Skip, State, Task
from spoold.scheduler.occupancy import Occupancy, Running
from spoold.store import attempts, batches, tasks
from spoold.store.database import Database


class Line(NamedTuple):
    """The ready tasks of a queue stand in one line for each value of this."""

    needs_slot: bool
    submitter: int


class Ledger:
    """Makes the changes that the rest of the scheduler decides on, within a transaction.

    It holds what runs, the lines of ready tasks, and what needs another look. All but `dirty` is
    loaded again after a rollback. No other part changes a task's state, so observers see every
    change, in order.
    """

    def __init__(self, db: Database) -> None:
        self.db = db
        self._observers: defaultdict[Change, list[Callable[[Event], None]]] = defaultdict(list)
        self.on_change: Callable[[Task], None] = lambda _: None  # a new hold too, which is no event
        self.occupancy = db.cached(partial(Occupancy, db))
        self.lines = db.cached(self._load_lines)  # by queue; some may be empty by now
        self.dirty: set[str] = set()  # the queues in which something may be able to start
        # The batches that may have a step to take, and those whose queued tasks are being ended.
        self.dirty_batches = db.cached(lambda: {each.id for each in batches.unconcluded(db)})
        self.aborting = db.cached(
            lambda: {each.id for each in batches.unconcluded(db) if each.final_state}
        )
        self._unannounced = db.cached(deque[Event])

    def observe(self, observer: Callable[[Event], None], *changes: Change) -> None:
        """Have the events of these kinds, or else of all, passed on within their transaction."""
        for change in changes or get_args(Change):
            self._observers[change].append(observer)

    def task(self, task_id: int) -> Task:
        task = tasks.get(self.db, task_id)
        assert task
        return task

    def has_ready(self, queue: str) -> bool:
        return any(tasks.ready(self.db, queue, *line, 1) for line in self.lines()[queue])

    def add(self, task: Task, body: Body) -> Task:
        """Store a new task. The caller announces it."""
        task = tasks.add(self.db, task, body)
        self._note_change(task)
        return task

    def hold(self, task: Task, cause: str | None) -> Task:
        """Set what a queued task waits for. With no cause, it is ready."""
        if cause != task.hold:
            tasks.set_hold(self.db, task.id, cause)
            task = task._replace(hold=cause)
            self._note_change(task)
        return task

    def start(self, task: Task, attempt: Attempt) -> None:
        """Record an attempt, which may begin once this is committed."""
        occupancy = self.occupancy()
        attempts.add(self.db, attempt)
        task = self._run(task, attempt.started_at)
        if task.batch and (batch := self.task(task.batch)).state == State.QUEUED:
            self._run(batch, attempt.started_at)
        occupancy.add(Running(task, attempt))
        self.announce(Event("started", task))

    def mark_cancelled(self, token: str) -> None:
        """Record that a running attempt is to be ended, and not to be tried again."""
        occupancy = self.occupancy()
        task, attempt = occupancy.remove(token)
        attempts.mark_cancelled(self.db, attempt)
        occupancy.add(Running(task, attempt._replace(cancelled=True)))
        self.announce(Event("cancelling", task))

    def vacate(self, token: str) -> Running:
        """Free what an attempt holds. The caller goes on to end its task or queue it again."""
        running = self.occupancy().remove(token)
        self.dirty.add(running.task.queue)
        return running

    def queue_again(self, task: Task) -> Task:
        """Queue a task with the hold, time and counts that it is given. The caller announces it."""
        task = task._replace(
            state=State.QUEUED, reason=None, skipped_for=None, started_at=None, ended_at=None
        )
        tasks.save_queued(self.db, task)
        self._note_change(task)
        return task

    def reopen(self, task: Task) -> Task:
        """Queue a task that has ended, with the hold that it is given and all its retries."""
        task = self.queue_again(task._replace(retries_used=0))
        self.announce(Event("reopened", task))
        return task

    def skip(self, task: Task, skip: Skip, now: float) -> None:
        self.dismiss(task._replace(skipped_for=skip.cause), State.SKIPPED, skip.reason, now)

    def dismiss(self, task: Task, state: State, reason: str, now: float) -> None:
        """End a queued task. For a batch, have all that is queued of it ended in later turns."""
        if task.kind != "batch":
            self.end(task, state, reason, now)
        elif task.id not in (aborting := self.aborting()):
            batches.update(
                self.db, task.id, final_state=state, why=reason, skipped_for=task.skipped_for
            )
            aborting.add(task.id)
            self._note_change(self.hold(task, None))

    def end(
        self, task: Task, state: State, reason: str | None, now: float, result: Result | None = None
    ) -> None:
        exit_code, signal = (result.exit_code, result.signal) if result else (None, None)
        task = task._replace(
            state=state, reason=reason, hold=None, ended_at=now, exit_code=exit_code, signal=signal
        )
        tasks.save_ended(self.db, task)
        self._note_change(task)
        if task.kind == "batch":
            self.aborting().discard(task.id)
        self.announce(Event("ended", task, result))

    def announce(self, event: Event) -> None:
        """Pass an event to its observers. Those that they cause are queued, to avoid recursion."""
        unannounced = self._unannounced()
        unannounced.append(event)
        if len(unannounced) == 1:
            while unannounced:
                event = unannounced[0]
                for observer in self._observers[event.what]:
                    observer(event)
                unannounced.popleft()

    def _run(self, task: Task, now: float) -> Task:
        task = task._replace(
            state=State.RUNNING, hold=None, started_at=now, attempts=task.attempts + 1
        )
        tasks.save_running(self.db, task)
        return task

    def _note_change(self, task: Task) -> None:
        """Mark for another look whatever a change to this task may have set free."""
        self.dirty.add(task.queue)
        self.on_change(task)
        if batch := task.id if task.kind == "batch" else task.batch:
            self.dirty_batches().add(batch)
        if task.is_ready and task.kind != "batch":
            self.lines()[task.queue].add(Line(task.weight > 0, task.submitter))

    def _load_lines(self) -> defaultdict[str, set[Line]]:
        lines: defaultdict[str, set[Line]] = defaultdict(set)
        for queue, submitter in tasks.submitters(self.db):
            lines[queue] |= {Line(True, submitter), Line(False, submitter)}
        return lines
