"""Once a turn, in one commit: record the results that came in, and fill the slots that are free."""

import heapq
import os
import time
from functools import partial

from spoold.config.file import Queue
from spoold.daemon.lending import BORROWED, Ask
from spoold.daemon.parts import Parts
from spoold.errors import Refusal
from spoold.loop import Timer
from spoold.model import schedule
from spoold.model.launch import Result
from spoold.model.task import Attempt, Task
from spoold.store import tasks
from spoold.store.database import Unavailable

STATE = "the state"

_RETRY = 1.0  # after a failure, and at a closed gate
_MOST_STARTS = 50  # in one turn and queue


class Dispatcher:
    def __init__(self, parts: Parts) -> None:
        self._loop = parts.loop
        self._db = parts.db
        self._ledger = parts.ledger
        self._inbox = parts.inbox
        self._queues = parts.queues
        self._backends = parts.backends
        self._launcher = parts.launcher
        self._lending = parts.lending
        self._waits = parts.waits
        self._alerts = parts.alerts
        self._health = parts.health
        self._alarm: Timer | None = None
        self._resting = False
        self._stalled: set[str] = set()  # queues whose back end has just failed to start a task

    def recover(self) -> None:
        """Adopt all that an earlier daemon left running."""
        for token, (_, attempt) in self._ledger.running.items():
            if attempt.backend == BORROWED:
                self._lending.adopt(attempt)
                continue
            self._backends[attempt.backend].adopt(attempt.handle, token)
            if attempt.cancelled:
                self._backends[attempt.backend].cancel(token)
        self._alerts.recover()
        self._lending.resume()
        for backend in self._backends.values():
            backend.resume()

    @property
    def has_work(self) -> bool:
        return self._inbox.stirred and not self._resting

    def turn(self) -> None:
        self._inbox.stirred = False
        try:
            with self._db.transaction():
                self._decide(time.time())
        except Unavailable as error:
            self._health.report(STATE, f"{error} Results are kept, and nothing more starts.")
            self._resting = True
            self._loop.call_later(_RETRY, self._rested)
        else:
            self._health.clear(STATE)
            self._lending.tell()

    def _rested(self) -> None:
        self._resting = False
        self._inbox.stir()

    def _decide(self, now: float) -> None:
        self._ledger.holds.follow_clock()
        for token, result in self._inbox.results.items():
            self._db.on_commit(partial(self._inbox.results.pop, token))
            if token in self._ledger.running:
                self._finish(token, result, now)
            else:
                self._alerts.finish(token, result)
        if (due := self._ledger.holds.advance(now)) is not None:
            self._wake_in(due - now)
        self._lending.grant_own_slots(now)
        for queue in self._queues.config.queues.values():
            self._fill(queue, now)
        if not self._queues.stopping:
            self._alerts.start_due()

    def _finish(self, token: str, result: Result, now: float) -> None:
        task, attempt = self._ledger.running[token]
        self._ledger.finish(token, result, now)
        if attempt.backend == BORROWED:
            self._db.on_commit(partial(self._lending.release, attempt))
            return
        self._db.on_commit(partial(self._backends[attempt.backend].release, token))
        if result.ending == "postponed" and result.problem:
            self._stall(task.queue, result.problem)

    def _fill(self, queue: Queue, now: float) -> None:
        usage = self._waits.usage(queue)
        room = min(usage.slots + usage.lent - usage.taken, _MOST_STARTS)
        if room <= 0 or queue.name in self._stalled:
            return
        ready: list[Task | Ask] = [*self._ledger.ready(queue.name, room)]
        if asks := self._lending.asks(queue.name):
            ready = list(heapq.merge(ready, asks, key=schedule.order))
        if ready and self._queues.obstacle(queue.name):
            if queue.max_load or queue.min_free_memory:
                self._wake_in(_RETRY)
            return
        chosen = schedule.admit(
            usage, self._waits.awaited(queue.name, room) if ready else [], ready
        )
        for candidate in chosen:
            weight = schedule.weight_in(usage.slots, candidate.weight)
            if isinstance(candidate, Ask):
                self._lending.grant(candidate, weight, now)
            elif candidate.batch in self._ledger.batches.doomed:
                return  # it is cancelled within the next few turns
            elif not self._start(candidate, queue, weight, now):
                return
        if len(chosen) >= _MOST_STARTS:
            self._wake_in(0)

    def _start(self, task: Task, queue: Queue, weight: int, now: float) -> bool:
        backend, token = self._backends[queue.backend], os.urandom(12).hex()
        try:
            handle = backend.reserve(queue, token)
        except OSError as error:
            self._stall(queue.name, error.strerror or str(error))
            return False
        self._db.on_rollback(partial(backend.release, token))
        slot = self._ledger.free_slot(queue.name)
        attempt = Attempt(
            task.id, task.attempts + 1, token, queue.backend, handle, slot, weight, now
        )
        self._ledger.start(task, attempt)
        spec, source = tasks.body(self._db, task)
        try:
            launch, payload = self._launcher.make(task, attempt, queue, spec, source)
        except Refusal as refusal:
            self._db.on_commit(partial(self._inbox.report, token, Result("error", str(refusal))))
        else:
            self._db.on_commit(partial(backend.start, launch, payload), urgent=True)
        return True

    def _stall(self, queue: str, problem: str) -> None:
        """The host is short of something. Rest, and call it mended if it does not recur."""
        subject = f'starting tasks of queue "{queue}"'
        self._health.report(subject, f"{problem}. They stay queued.", lasting=3 * _RETRY)
        if queue not in self._stalled:
            self._stalled.add(queue)
            self._loop.call_later(_RETRY, partial(self._stalled.discard, queue))
            self._loop.call_later(_RETRY, self._inbox.stir)

    def _wake_in(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if self._alarm and self._alarm.callback:
            if self._alarm.due <= due + 0.001:
                return
            self._alarm.cancel()
        self._alarm = self._loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._alarm = None
        self._inbox.stir()
