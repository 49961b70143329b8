"""The scheduler, as the rest of the daemon sees it: its parts, and what can be asked of them.

It knows neither the socket nor the back ends, so it also answers questions while no daemon runs.
A method that changes a task belongs inside a transaction.
"""

import time
from collections.abc import Callable, Sequence

from spoold.config.file import Config
from spoold.errors import Refusal
from spoold.model import retry
from spoold.model.launch import Result
from spoold.model.options import Options
from spoold.model.task import Body, Change, Event, Proposal, Skip, State, Task
from spoold.reporting import text
from spoold.scheduler import acceptance, reasons
from spoold.scheduler.batches import Batches
from spoold.scheduler.clock import ClockWatch
from spoold.scheduler.gates import Gates
from spoold.scheduler.holds import Holds
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.queues import Queues
from spoold.scheduler.reasons import account, after, data_file, delay, lock, stage
from spoold.scheduler.reopening import Reopener
from spoold.scheduler.waits import Waits
from spoold.store import attempts, batches, tasks
from spoold.store.database import Database
from spoold.system.loop import Steps

_DEFAULTS = Options()
_CANCELLED = "it was cancelled"


class Scheduler:
    """Makes every decision about a task that has been accepted.

    It holds the parts that decide, which keep in memory only what the database also says. The
    sources of tasks, the socket's handlers and the dispatcher each have their section below.
    """

    def __init__(self, db: Database, config: Config, clock: Callable[[], float] = time.time):
        self.db = db
        self.now = clock
        self.ledger = ledger = Ledger(db)
        self.queues = queues = Queues(db, config, ledger.dirty)
        self.waits = Waits(ledger, queues)
        self.gates = Gates(db, queues)
        self._locks = lock.Locks(ledger, self.gates.check, self.waits.is_awaited)
        # Locks come last: a task joins their lines only when nothing else holds it.
        holds = after.After(db), stage.Stage(db), data_file.FileAway(db), delay.Delay(db)
        self.holds = Holds(ledger, [*holds, account.RefusedAccount(), self._locks], clock)
        self.batches = Batches(ledger, self.holds)
        self._reopener = Reopener(ledger, self.holds, self.batches, clock)
        self._clock_watch = ClockWatch(db)

    def observe(self, observer: Callable[[Event], None], *changes: Change) -> None:
        """Have events passed on, within their transaction. `db.on_commit` puts off an effect."""
        self.ledger.observe(observer, *changes)

    def task(self, task_id: int) -> Task:
        return self.ledger.task(task_id)

    # What the sources of tasks call.

    def accept(
        self, proposal: Proposal, needs: Sequence[int] = (), skip: Skip | None = None
    ) -> Task:
        """Store a task that is to run after those in `needs`, or to be skipped for this reason."""
        if "delay" in proposal.spec.options:
            self._clock_watch.follow()  # first, or this delay would be moved too
        return acceptance.accept(self.ledger, self.holds, proposal, needs, skip)

    def reject(self, proposal: Proposal, reason: str) -> Task:
        """Store the record of something that came in and is no task."""
        task = proposal.task
        task = task._replace(state=State.REJECTED, reason=reason, ended_at=task.accepted_at)
        task = self.ledger.add(task, Body(proposal.spec))
        self.ledger.announce(Event("ended", task))
        return task

    def withdraw(self, task: Task) -> None:
        """Undo an acceptance that nothing has built on yet."""
        self._locks.leave(task)
        tasks.remove(self.db, task.id)

    def review(self, task: Task) -> None:
        """Check again what a queued task waits for, after a change that only its source sees."""
        self.holds.review(task, self.now())

    # What commands call.

    def cancel(self, task: Task) -> None:
        """End a queued task, and have a running one's back end end it. Of a batch, do so to all."""
        if task.state == State.CANCELLED:
            return
        if task.ended_at:
            why = f" ({task.reason})" if task.reason else ""
            raise Refusal(f"{task.label} has already ended: {task.state}{why}.")
        running = self.ledger.occupancy().by_task
        if task.id in running:
            self.ledger.mark_cancelled(running[task.id].attempt.token)
            return
        self.ledger.dismiss(task, State.CANCELLED, _CANCELLED, self.now())
        if task.kind == "batch":
            for token in [a.token for member, a in running.values() if member.batch == task.id]:
                self.ledger.mark_cancelled(token)

    def retry(self, task: Task) -> None:
        """Queue a task again, and with it whatever was skipped because it did not succeed."""
        self._reopener.retry(task)

    def prioritize(self, task: Task, priority: int) -> Steps[None]:
        """Give a queued task, or all that is queued of a batch, another priority.

        This is a coroutine, and makes its own transactions.
        """
        if task.ended_at or (task.state == State.RUNNING and task.kind != "batch"):
            raise Refusal(f"{task.label} is no longer queued: its state is {task.state}.")
        last = task.id + batches.size(self.db, task)
        for first in range(task.id, last + 1, reasons.PIECE):
            if first > task.id:
                yield None
            with self.db.transaction():
                end = min(first + reasons.PIECE - 1, last)
                for each in batches.queued_between(self.db, first, end):
                    self._locks.leave(each)
                    tasks.set_priority(self.db, each.id, priority)
                    self.holds.review(each._replace(priority=priority), self.now())
            self.ledger.dirty.add(task.queue)

    # What the dispatcher calls.

    def advance(self, now: float) -> None:
        """Release the tasks whose time has come, and move the batches on."""
        self._clock_watch.follow()
        self.holds.advance(now)
        self.batches.advance(now)
        self.waits.advance()

    def hold(self, task: Task, cause: str) -> None:
        """Have a task wait that was ready, so that it keeps no lock from others."""
        self._locks.leave(task)
        self.ledger.hold(task, cause)

    def next_due(self, now: float) -> float | None:
        """Return the time at which `advance` next has anything to do."""
        return now if self.ledger.dirty_batches() else self.holds.next_due(now)

    def finish(self, token: str, result: Result, now: float) -> None:
        """Record the result of an attempt, and end its task or queue it again."""
        task, attempt = self.ledger.vacate(token)
        if result.ending == "postponed":
            attempts.remove(self.db, attempt)
            task = task._replace(attempts=task.attempts - 1)
            task = self._queue_again(Event("postponed", task), now)
            if attempt.cancelled:
                self.ledger.end(task, State.CANCELLED, _CANCELLED, now)
            return
        if result.duration is None:
            result = result._replace(duration=max(now - attempt.started_at, 0))
        if result.ended_at is None:
            result = result._replace(ended_at=now)
        is_success = result.ending == "exit" and result.exit_code == 0  # which needs no options
        options = _DEFAULTS if is_success else Options(**tasks.spec(self.db, task).options)
        state, reason, pause = retry.judge(
            result, options, task.retries_used, not attempt.cancelled
        )
        attempts.save_ended(self.db, task, attempt, result, state, reason)
        if pause is None:
            self.ledger.end(task, state, reason, result.ended_at or now, result)
            return
        self._clock_watch.follow()
        task = task._replace(
            hold=delay.SPAN, not_before=now + pause, retries_used=task.retries_used + 1
        )
        detail = f"{state}: {reason}; next attempt in {text.duration(pause)}"
        self._queue_again(Event("deferred", task, result, detail), now)

    def _queue_again(self, event: Event, now: float) -> Task:
        task = self.ledger.queue_again(event.task)
        self.ledger.announce(event._replace(task=task))
        self.holds.review(task, now)
        return task
