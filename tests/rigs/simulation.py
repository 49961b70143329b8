"""The real scheduler and dispatcher on a real database, with a clock and a back end that obey."""

import heapq
from contextlib import contextmanager, suppress
from itertools import count
from types import SimpleNamespace

from spoold.backends.borrowed import BorrowedBackend
from spoold.backends.lock_files import LockFiles
from spoold.config import paths
from spoold.model.launch import Result
from spoold.reporting.health import Health
from spoold.scheduler.dispatcher import Dispatcher
from spoold.store import tasks
from spoold.store.database import Unavailable
from tests.rigs import store

SUCCESS = Result("exit", exit_code=0)


class _Timer:
    def __init__(self, clock, due, callback):
        self.clock, self.due, self.callback = clock, due, callback

    @property
    def left(self):
        return self.due - self.clock.now

    def cancel(self):
        self.callback = None


class Clock:
    """Stands in for the loop too, so that time passes only through the timers that were set."""

    def __init__(self, now):
        self.now = now
        self.timers = []
        self._order = count()

    def call_later(self, delay, callback):
        timer = _Timer(self, self.now + max(delay, 0), callback)
        heapq.heappush(self.timers, (timer.due, next(self._order), timer))
        return timer

    def ring_next(self, by):
        if not self.timers or self.timers[0][0] > by:
            return False
        self.now, _, timer = heapq.heappop(self.timers)
        if timer.callback:
            timer.callback()
        return True


class Backend:
    """Starts nothing, and notes what it is told."""

    def __init__(self):
        self.reserved, self.started, self.cancelled = set(), [], set()

    def reserve(self, queue, token):
        self.reserved.add(token)
        return ""

    def adopt(self, handle, token):
        self.reserved.add(token)

    def start(self, token, payload):
        assert token in self.reserved
        self.started.append(token)

    def release(self, token):
        self.reserved.remove(token)

    def cancel(self, token):
        self.cancelled.add(token)

    def resume(self):
        pass


class Simulation:
    def __init__(self, root, config, now=1e9, observer=None):
        (root / "spoold.toml").write_text(config)
        self.root = root
        self.clock = Clock(now)
        self._observer = observer
        self.db = None
        self.restart()

    def restart(self):
        """As after a crash: all that is not in the database is lost."""
        if self.db:
            self.db.close()
        self.clock.timers.clear()
        self.scheduler = store.open_scheduler(self.root, clock=lambda: self.clock.now)
        self.db, self.results, self.backend = self.scheduler.db, {}, Backend()
        self.health = Health()
        if self._observer:
            self.scheduler.observe(self._observer)
        lock_files = LockFiles(paths.find(root=str(self.root)).handles)
        self.dispatcher = Dispatcher(
            self.clock,
            self.scheduler,
            SimpleNamespace(
                is_ready=lambda *_: True, make=lambda _, attempt, *__: (attempt.token, b"")
            ),
            SimpleNamespace(holds_back=lambda _: False),
            self.health,
            {"local": self.backend},
            BorrowedBackend(self.clock, lock_files, self.results.setdefault),
            self.results,
        )
        self.dispatcher.recover()

    @property
    def running(self):
        """By task id."""
        return self.scheduler.ledger.occupancy().by_task

    def everything(self):
        return tasks.select(self.db, "tasks")

    def submit(self, source=b":", needs=(), **details):
        with self.db.transaction():
            return self.scheduler.accept(store.proposal(self.clock.now, source, **details), needs)

    def finish(self, task_id, result=SUCCESS):
        self.results.setdefault(self.running[task_id].attempt.token, result)

    def settle(self):
        """Do all that is due now. Returns the ids of what runs."""
        self.pass_time(0)
        return sorted(self.running)

    def pass_time(self, seconds):
        end = self.clock.now + seconds
        for _ in range(100_000):
            if self.dispatcher.has_work:
                self.dispatcher.turn()
            elif not self.clock.ring_next(by=end):
                self.clock.now = end
                return
        raise AssertionError("the dispatcher never rests")

    @contextmanager
    def full_disk(self):
        """Each commit within this fails."""
        run = self.db.run

        def run_or_fail(sql, *parameters):
            if sql == "COMMIT":
                raise Unavailable("the disk is full.")
            run(sql, *parameters)

        self.db.run = run_or_fail
        try:
            with suppress(Unavailable):
                yield
        finally:
            del self.db.run
