"""The pool under every front end: it decides when a job may start.

A front end is plain sequential code. Wherever it would block (for a slot, for input, for a slow
reader) it calls the pool, which turns the loop meanwhile, so ended jobs give their slots back.
"""

import heapq
import os
import select
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from spoold.config.environment import usable_cpus
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.fanout import stalls
from spoold.fanout.outlet import Outlet, is_ready
from spoold.fanout.pool_job import Outcome, PoolJob
from spoold.model.variables import TOKEN_VARIABLE
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.system import procfs
from spoold.system.loop import Loop, Timer

if TYPE_CHECKING:
    from spoold.protocol.borrower import SlotClient

UNLIMITED = sys.maxsize
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)  # those that end a fan-out
_FIRST_CHECK, _SLOWEST_CHECK = 0.05, 1.0  # seconds between checks for stalled jobs
_CHECK_CPU_SHARE = 0.02  # the most of a core that those checks may take
_EXIT_GRACE = 1.0  # how long a slow reader or an absent daemon may hold up a death by signal


class Lender(NamedTuple):
    """The queue to borrow from, and where its daemon lives."""

    queue: str
    paths: Paths

    @classmethod
    def named(cls, queue: str | None, paths: Paths) -> Self | None:
        """Return the lender that `--queue` names, or else SPOOLD_QUEUE, if either names one."""
        queue = os.environ.get("SPOOLD_QUEUE") if queue is None else queue
        return cls(queue, paths) if queue else None


class Stopped(Exception):
    """Raised in a front end once the pool starts nothing more. The pool's `with` catches it."""


class Interrupted(BaseException):
    """Raised in a front end after a signal, of which the process then dies."""


class Pool:
    """Starts jobs as slots come free. After its `with`, all have ended and all is written.

    A job is delayed, waiting for room under `jobs`, asked for from the daemon, or running. Those
    that are asked for or running weigh no more than `jobs`, apart from guests: a job of `spoold
    shell` may run in the slot of one other job, its host, which is waiting for it. A queue's slots
    are lent by the daemon alone, so the pool reports to it what each job is waiting for.
    """

    def __init__(self, jobs: int | None, lender: Lender | None, spacing: float = 0) -> None:
        """Run at most `jobs` at once, with at least `spacing` seconds between two starts."""
        self.loop = Loop()
        self.outlet = Outlet(self.loop)
        self.running: dict[PoolJob, int] = {}  # with the key that the lender knows it by
        self.signal: int | None = None
        self.is_stopped = False
        self.end_all: Callable[[], Ending] | None = None  # set by whoever knows the processes
        self.variables: dict[str, str] = {}  # those that lead a nested fan-out to the same queue
        self._ending: Ending | None = None
        self.refusal: Refusal | None = None
        self._delayed: dict[PoolJob, Timer] = {}
        self._waiting: deque[PoolJob] = deque()
        self._asked: dict[int, PoolJob] = {}
        self._last_key = 0
        self._used = 0  # the weight of the jobs that are asked for or running
        self._free_slots: list[int] = []  # a heap of the slot numbers that have been given back
        self._spacing = spacing
        self._next_start = 0.0
        self._hosts: dict[PoolJob, PoolJob] = {}  # by guest
        self._check_interval = _FIRST_CHECK
        self._is_check_due = False
        self._borrower = self._borrow_from(lender) if lender else None
        self.jobs = jobs or (self._borrower.slots if self._borrower else 0) or usable_cpus()

    def __enter__(self) -> Self:
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as nohup and `&` leave them
                self.loop.on_signal(number, partial(self.interrupt, number))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        try:
            if error is None or isinstance(error, Stopped | Refusal):
                self.drain()
                self.wait(lambda: not self.outlet.is_behind)
        finally:
            self._close()
        if self.refusal:
            raise self.refusal
        return isinstance(error, Stopped)

    # What a front end calls. These block, so they are not for use inside a callback.

    def start(self, job: PoolJob) -> None:
        """Return once the job runs, or has its place in the lender's queue.

        It first waits until the output of earlier jobs has been read.
        """
        if self._used < self.jobs:  # a full pool is about to turn the loop anyway
            self.poll()
        self.wait_for(lambda: not self.outlet.is_behind)
        self.add(job)
        self.wait_for(lambda: not self._waiting)

    def poll(self) -> None:
        """Deal with the jobs that have ended, without waiting for any."""
        self._turn(0)

    def drain(self) -> None:
        """Wait until every job has ended."""
        self.wait(lambda: self.is_idle)

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Wait for what the next job needs. Raise Stopped if there is to be no next job."""
        self.wait(lambda: self.is_stopped or condition())
        if self.is_stopped:
            raise Stopped

    def wait(self, condition: Callable[[], object]) -> None:
        """Turn the loop, and start the jobs that may start, until a condition holds."""
        self._admit()
        while not (self.signal or condition()):
            self._turn()
            self._admit()
        if self.signal:
            raise Interrupted

    def settle(self) -> None:
        """End whatever still runs, and wait until it has gone."""
        if not self.is_idle:
            self.abort()
        while self._ending and not self._ending.is_over:
            with suppress(OSError):  # output may be failing, which must not spare the children
                self._turn()
        with suppress(OSError):
            self.poll()

    # What anything may call.

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._asked or self._waiting or self._delayed)

    @property
    def is_aborted(self) -> bool:
        return self._ending is not None

    def add(self, job: PoolJob, delay: float = 0) -> None:
        """Put a job in line for a slot, after `delay` seconds."""
        if self.is_stopped:
            return
        if delay > 0:
            self._delayed[job] = self.loop.call_later(delay, partial(self.add, job))
        else:
            self._delayed.pop(job, None)
            self._waiting.append(job)

    def release(self, job: PoolJob, outcome: Outcome | None) -> None:
        """Take back the slot of a job that is over. With no outcome, it never ran."""
        key = self.running.pop(job)
        self._vacate(job)
        if not self._borrower or not job.weight:  # a job of no weight has borrowed nothing
            return
        if outcome:
            code, number, timed_out = outcome
            self._borrower.give_back(key, "timeout" if timed_out else "exit", code, number)
        else:
            self._borrower.give_back(key, "postponed", None, None)

    def report(self, job: PoolJob) -> None:
        """Tell the daemon a job's pid, and which other processes the job is waiting for."""
        if self._borrower and job.weight:
            guests = job.guests | job.awaited
            self._borrower.note(self.running[job], job.pid, job.asker, guests, job.is_stalled)

    def withdraw(self, job: PoolJob) -> None:
        """Forget a job that has not started."""
        if job in self._waiting:
            self._waiting.remove(job)
        for key in [key for key, asked in self._asked.items() if asked is job]:
            self._withdraw(key)

    def stop(self) -> None:
        """Start nothing more."""
        self.is_stopped = True
        for timer in self._delayed.values():
            timer.cancel()
        self._delayed.clear()
        self._waiting.clear()
        for key in list(self._asked):
            self._withdraw(key)

    def abort(self) -> None:
        """Start nothing more, and end what runs."""
        self.stop()
        if self.end_all and not self._ending:
            self._ending = self.end_all()

    def interrupt(self, number: int) -> None:
        """Abort because of a signal. A second Ctrl-C kills the jobs at once."""
        if self._ending and number == self.signal == signal.SIGINT:
            self._ending.kill()
        self.signal = self.signal or number
        self.abort()

    def _admit(self) -> None:
        """Start or ask for the waiting jobs that have room, and then those that can be guests."""
        while self._waiting and self._has_room_for(self._waiting[0]):
            self._ask(self._waiting.popleft())
        if self._waiting and self._waiting[0].asker:
            for host in [job for job in self.running if job.guests or job.awaited]:
                if host not in self._hosts.values():
                    self._seat_a_guest(host)

    def _seat_a_guest(self, host: PoolJob) -> None:
        for job in [each for each in self._waiting if each.asker != host.asker]:
            lineage = {process.pid for process in tree.lineage(job.asker)}
            if lineage & (host.guests | host.awaited):
                self._waiting.remove(job)
                self._hosts[job] = host
                self._ask(job)
                return

    def _has_room_for(self, job: PoolJob) -> bool:
        if not job.weight:
            return True
        if self._used and self._used + job.weight > self.jobs:
            return False
        if self._spacing:
            return not self._asked and time.monotonic() >= self._next_start
        # Asking for more than the queue has would only push other people's work back.
        return not self._borrower or len(self._asked) < max(self._borrower.slots, 1)

    def _ask(self, job: PoolJob) -> None:
        others = len(self.running) + len(self._asked)
        job.slot = heapq.heappop(self._free_slots) if self._free_slots else others + 1
        self._used += job.weight
        self._last_key = key = self._last_key + 1
        self._asked[key] = job
        if self._borrower and job.weight:
            self._borrower.ask(key, *job.describe(), job.weight, job.priority, job.asker)
        else:
            self._granted(key)

    def _granted(self, key: int, token: str = "") -> None:
        if job := self._asked.pop(key, None):
            self.running[job] = key
            job.start({**self.variables, TOKEN_VARIABLE: token} if token else {})
            if token and job.pid and job in self.running:
                self.report(job)
            if self._spacing:
                self._next_start = time.monotonic() + self._spacing
                self.loop.call_later(self._spacing, lambda: None)  # to wake the loop then

    def _withdraw(self, key: int) -> None:
        self._vacate(self._asked.pop(key))
        if self._borrower:
            self._borrower.give_back(key, "postponed", None, None)

    def _vacate(self, job: PoolJob) -> None:
        self._used -= job.weight
        self._hosts.pop(job, None)
        heapq.heappush(self._free_slots, job.slot)

    def _borrow_from(self, lender: Lender) -> "SlotClient":
        from spoold.protocol.borrower import SlotClient

        self.variables = {**lender.paths.environment, "SPOOLD_QUEUE": lender.queue}
        return SlotClient(
            self.loop, lender.paths, lender.queue, self._granted, self._cancelled, self._lost
        )

    def _cancelled(self, key: int) -> None:
        for job in [job for job, its_key in self.running.items() if its_key == key]:
            job.is_cancelled = True
            job.cancel()

    def _lost(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.stop()

    def _turn(self, timeout: float = UNLIMITED) -> None:
        if self._borrower:
            self._borrower.flush()
        if self.running and not self._is_check_due and self._may_be_awaited():
            self._is_check_due = True
            self.loop.call_later(self._check_interval, partial(self._check_stalls, self._last_key))
        self.loop.turn(timeout)

    def _may_be_awaited(self) -> bool:
        """Tell whether some other process may be waiting for one of our slots."""
        return bool(self._borrower or (self._waiting and self._waiting[0].asker))

    def _check_stalls(self, newest: int) -> None:
        """Lend the slot of each job that is stalled on a pipe, up to the one with the key `newest`.

        The checks come less often while no job starts.
        """
        began = time.process_time()
        self._is_check_due = False
        older = {job: job.processes() for job, key in self.running.items() if key <= newest}
        stalled = stalls.find(older)
        is_unread = not is_ready(1, select.POLLOUT)  # our output may be a socket or a terminal
        for job, pids in older.items():
            job.awaited = frozenset(stalled.get(job, ()))
            traffic = [procfs.read(f"{pid}/io") for pid in pids if job in stalled or is_unread]
            job.is_stalled = bool(traffic) and traffic == job.traffic  # a slow reader is no hang
            job.traffic = traffic
            self.report(job)
        slower = min(2 * self._check_interval, _SLOWEST_CHECK)
        interval = slower if newest == self._last_key else _FIRST_CHECK
        self._check_interval = max(interval, (time.process_time() - began) / _CHECK_CPU_SHARE)

    def _close(self) -> None:
        try:
            self.settle()
            self.loop.call_later(_EXIT_GRACE, self._give_up_if_signalled)
            if self._borrower:
                self._borrower.close()
            while self.signal and self.outlet.is_behind:
                self.loop.turn()
        finally:
            if self.signal:
                signal.signal(self.signal, signal.SIG_DFL)
                signal.raise_signal(self.signal)

    def _give_up_if_signalled(self) -> None:
        if self.signal:
            raise Interrupted
        self.loop.call_later(_EXIT_GRACE, self._give_up_if_signalled)
