"""The life of every attempt: reserved, recorded, started, reported, recorded again, released.

Once in each turn of the loop, one commit records all the results that have come in and all the
attempts that are to begin. Nothing starts before that commit.
"""

import os
from collections.abc import Mapping
from functools import partial

from spoold.backends.borrowed import BORROWED, Ask, BorrowedBackend
from spoold.backends.interface import Backend, Supervisor
from spoold.errors import Refusal
from spoold.model import schedule
from spoold.model.launch import Result
from spoold.model.task import Attempt, Event, Task
from spoold.reporting.health import Health
from spoold.scheduler import confinement
from spoold.scheduler.admission import Admission
from spoold.scheduler.core import Scheduler
from spoold.scheduler.gates import STALL_REST, STALL_SPELL
from spoold.scheduler.hangs import Hangs
from spoold.scheduler.launcher import Launcher
from spoold.scheduler.selection import MOST_STARTS, Selection
from spoold.store import tasks
from spoold.store.database import Unavailable
from spoold.system.loop import Loop, Timer

STATE, STARTING_HOOKS = "the state", "starting hooks"  # the subjects of troubles

_REST = 1.0  # after a commit has failed
_ALERT_AFTER = 600.0  # a queue that cannot start its tasks for so long needs a person


class Dispatcher:
    """Stands between the scheduler, which chooses attempts, and the back ends that run them.

    It holds the results that are not stored yet, and one timer for the next time that anything is
    due. What a failed commit had reserved is released, and its results are kept for the next try.
    The service calls `turn` whenever it `has_work`.
    """

    def __init__(
        self,
        loop: Loop,
        scheduler: Scheduler,
        launcher: Launcher,
        admission: Admission,
        health: Health,
        backends: Mapping[str, Backend],
        borrowed: BorrowedBackend,
        results: dict[str, Result],
    ) -> None:
        """The back ends put each result into `results`, by token. It stays until it is stored."""
        self._supervisors: dict[str, Supervisor] = {**backends, BORROWED: borrowed}
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._ledger = scheduler.ledger
        self._launcher = launcher
        self._admission = admission
        self._health = health
        self._backends = backends
        self._borrowed = borrowed
        self._results = results
        self._selection = Selection(self._ledger, scheduler.holds, scheduler.gates, scheduler.waits)
        self._hangs = Hangs(scheduler, health)
        self._reserved: list[Attempt] = []  # in the transaction that is under way
        self._alarm: Timer | None = None
        self._is_due = True
        self._is_resting = False
        scheduler.observe(self._cancel, "cancelling")

    def recover(self) -> None:
        """Adopt all that an earlier daemon left running."""
        for _, attempt in self._ledger.occupancy().by_token.values():
            self._supervisors[attempt.backend].adopt(attempt.handle, attempt.token)
            if attempt.cancelled:
                self._supervisors[attempt.backend].cancel(attempt.token)
        for supervisor in self._supervisors.values():
            supervisor.resume()
        self.wake()

    def wake(self) -> None:
        """Look again at every queue that has work, as after a change of the config or the clock."""
        self._is_due = True
        self._ledger.dirty.update(name for name, lines in self._ledger.lines().items() if lines)

    @property
    def has_work(self) -> bool:
        news = self._is_due or self._results or self._ledger.dirty or self._borrowed.has_news
        return bool(news) and not self._is_resting

    def turn(self) -> None:
        """Record the results, and fill the slots that are free."""
        self._is_due = False
        self._reserved = []
        try:
            with self._db.transaction():
                self._decide(self._scheduler.now())
        except Unavailable as error:
            for attempt in self._reserved:
                self._supervisors[attempt.backend].release(attempt.token)
            self._health.report(STATE, f"{error} Results are kept, and nothing more starts.")
            self._is_resting = True
            self._loop.call_later(_REST, self._end_rest)
        else:
            self._health.clear(STATE)
            self._borrowed.flush(self._is_uncontested)
            self._hangs.look(self._borrowed.borrowers())

    def end_now(self, task: Task) -> bool:
        """End what runs of a task or a batch without a commit, and tell whether anything did."""
        running = self._ledger.occupancy().by_token.values()
        found = [attempt for each, attempt in running if task.id in (each.id, each.batch)]
        for attempt in found:
            self._supervisors[attempt.backend].cancel(attempt.token)
        return bool(found)

    def describe(self, attempt: Attempt) -> dict[str, str]:
        """Return what its back end knows of a running attempt."""
        return self._supervisors[attempt.backend].describe(attempt.token)

    def _cancel(self, event: Event) -> None:
        _, attempt = self._ledger.occupancy().by_task[event.task.id]
        self._db.on_commit(partial(self._supervisors[attempt.backend].cancel, attempt.token))

    def _decide(self, now: float) -> None:
        for ask, began in self._borrowed.reuses(now):
            self._finish(ask.follows, self._results[ask.follows], began)
            self._grant(ask, began)
        running = self._ledger.occupancy().by_token
        for token, result in self._results.items():
            if token in running:
                self._finish(token, result, now)
        self._scheduler.advance(now)
        asks = self._borrowed.asks()
        queues = self._ledger.dirty.union(asks, self._selection.due(now))
        self._ledger.dirty.clear()
        for name in queues:
            self._fill(name, asks.get(name, []), now)
        times = [self._scheduler.next_due(now), *self._selection.alarms.values()]
        if earliest := min(filter(None, times), default=None):
            self._wake_in(earliest - now)

    def _is_uncontested(self, name: str) -> bool:
        """Tell whether a slot that came free would be granted at once to any fan-out that asked."""
        usage = self._scheduler.waits.loans.usage(name)
        if usage.taken > usage.slots or self._ledger.has_ready(name):
            return False
        return self._scheduler.gates.stays_open(name, self._scheduler.now())

    def _finish(self, token: str, result: Result, now: float) -> None:
        task, attempt = self._ledger.occupancy().by_token[token]
        self._db.on_commit(partial(self._release, attempt))
        self._scheduler.finish(token, result, now)
        if result.ending == "postponed" and result.problem:
            self._stall(task.queue, result.problem, now)

    def _release(self, attempt: Attempt) -> None:
        del self._results[attempt.token]
        self._supervisors[attempt.backend].release(attempt.token)

    def _fill(self, queue: str, asks: list[Ask], now: float) -> None:
        for number, choice in enumerate(self._selection.choose(queue, asks, now)):
            if number == MOST_STARTS:
                self._ledger.dirty.add(queue)
                return
            if isinstance(choice, Ask):
                self._grant(choice, now)
            elif not self._launch(choice, now):
                return

    def _launch(self, task: Task, now: float) -> bool:
        """Start a task once this is committed. If it cannot start yet, the queue is woken later."""
        body = tasks.body(self._db, task)
        if not self._launcher.is_ready(task, body, self.wake) or self._admission.holds_back(task):
            return False
        queue = self._scheduler.queues.get(task.queue)
        assert queue
        backend, token = self._backends[queue.backend], os.urandom(12).hex()
        try:
            handle = backend.reserve(queue, token)
        except OSError as error:
            self._stall(queue.name, error.strerror or str(error), now)
            return False
        attempt = self._record(task, queue.backend, token, handle, now)
        try:
            config = self._scheduler.queues.config
            properties = confinement.properties(self._db, config, task, body.spec, queue)
            launch = self._launcher.make(task, attempt, queue, body, properties)
        except Refusal as refusal:
            result = Result("error", str(refusal))
            self._db.on_commit(partial(self._results.setdefault, token, result))
        else:
            self._db.on_commit(partial(backend.start, *launch), urgent=True)
        return True

    def _grant(self, ask: Ask, now: float) -> None:
        task = self._scheduler.accept(ask.proposal(now))
        self._record(task, BORROWED, ask.token, ask.handle, now)
        self._db.on_commit(partial(self._borrowed.start, ask))

    def _record(self, task: Task, backend: str, token: str, handle: str, now: float) -> Attempt:
        weight = schedule.weight_in(self._scheduler.queues.slots(task.queue), task.weight)
        slot = self._ledger.occupancy().free_slot(task.queue) if weight else 0
        attempt = Attempt(task.id, task.attempts + 1, token, backend, handle, slot, weight, now)
        self._reserved.append(attempt)
        self._ledger.start(task, attempt)
        return attempt

    def _stall(self, queue: str, problem: str, now: float) -> None:
        """Rest a queue that cannot start a task. The trouble expires unless another start fails."""
        is_lasting = self._scheduler.gates.stall(queue, problem, now) > _ALERT_AFTER
        self._ledger.dirty.add(queue)  # so that the gate sets an alarm
        subject = f'starting tasks of queue "{queue}"' if queue else STARTING_HOOKS
        message = f"{problem}. They stay queued."
        if is_lasting:
            self._health.report(subject, message, STALL_SPELL, queue=queue)
        else:
            self._health.report(subject, message, 3 * STALL_REST)

    def _end_rest(self) -> None:
        self._is_resting = False
        self.wake()

    def _wake_in(self, seconds: float) -> None:
        if self._alarm:
            if self._alarm.left <= seconds + 0.001:
                return
            self._alarm.cancel()
        self._alarm = self._loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._is_due = True
