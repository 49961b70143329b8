"""The pool under every front end: it decides when a job may start.

A front end is plain sequential code. Wherever it would block (for a slot, for input, for a slow
reader) it calls the pool, which turns the loop meanwhile, so ended jobs give their slots back.
"""

import heapq
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from spoold.config.environment import usable_cpus
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.fanout.inlet import Inlet
from spoold.fanout.outlet import Outlet
from spoold.loop import Loop, Timer
from spoold.process.ending import Ending

if TYPE_CHECKING:
    from spoold.protocol.borrower import SlotClient

UNLIMITED = sys.maxsize
_PATIENCE = 0.1  # how long to wait for a slot before suspecting that our own input's writer has it
_LAST_WORDS = 1.0  # how long a slow reader or an absent daemon may hold up a death by signal


class Lender(NamedTuple):
    """The queue to borrow from, and where its daemon lives."""

    queue: str
    paths: Paths

    @classmethod
    def named(cls, queue: str | None, paths: Paths) -> Self | None:
        queue = os.environ.get("SPOOLD_QUEUE") if queue is None else queue
        return cls(queue, paths) if queue else None


class Outcome(NamedTuple):
    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.timed_out


class Job:
    """Something that needs a slot. Once started, it must call `Pool.release` when it is over."""

    weight = 1
    priority = 0
    slot = 0  # from 1, and unlike that of any job beside it; set before `describe` and `start`

    def describe(self) -> tuple[str, str]:
        """For the daemon's history: a name that is no secret, and the whole command."""
        raise NotImplementedError

    def start(self, variables: dict[str, str]) -> None:
        raise NotImplementedError


class Stopped(Exception):
    """Unwinds the front end, as far as its `with`, once the pool starts nothing more."""


class Interrupted(BaseException):
    """The same after a signal, of which the process then dies."""


class Pool:
    """A context manager. On leaving it, every job has ended and all output is written."""

    def __init__(self, jobs: int | None, lender: Lender | None, spacing: float = 0) -> None:
        """At most `jobs` at once, and at least `spacing` seconds from one start to the next."""
        self.loop = Loop()
        self.outlet = Outlet(self.loop)
        self.running: dict[Job, int] = {}  # with the key that the lender knows it by
        self.signal: int | None = None
        self.is_stopped = False
        self.end_all: Callable[[], Ending] | None = None  # set by whoever knows the processes
        self.readers: list[Callable[[bool], None]] = []  # told when to read ahead, and when not
        self._ending: Ending | None = None
        self.refusal: Refusal | None = None
        self._delayed: dict[Job, Timer] = {}
        self._waiting: deque[Job] = deque()
        self._asked: dict[int, Job] = {}
        self._last_key = 0
        self._used = 0
        self._free_slots: list[int] = []
        self._spacing = spacing
        self._next_start = 0.0
        self._inlets: list[Inlet] = []
        self._hunger: Timer | None = None
        self._borrower = self._borrow_from(lender) if lender else None
        self.jobs = jobs or (self._borrower.slots if self._borrower else 0) or usable_cpus()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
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

    def start(self, job: Job) -> None:
        """Return once the job runs, or has its place in the lender's queue."""
        self.catch_up()
        self.add(job)
        self.wait_for(lambda: not self._waiting)

    def catch_up(self) -> None:
        """Deal with what has happened, and let the reader of our output do so too."""
        if self._used < self.jobs:  # a full pool is about to turn the loop anyway
            self._turn(0)
        self.wait_for(lambda: not self.outlet.is_behind)

    def chunks(self, fd: int) -> Iterator[bytes]:
        inlet = Inlet(self.loop, self.outlet, fd)
        self._inlets.append(inlet)
        self.readers.append(inlet.read_ahead)
        return iter(partial(self._read, inlet), b"")

    def drain(self) -> None:
        self.wait(lambda: self.is_idle)

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Wait on behalf of work still to start, of which a stopped pool has none."""
        self.wait(lambda: self.is_stopped or condition())
        if self.is_stopped:
            raise Stopped

    def wait(self, condition: Callable[[], object]) -> None:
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
            self._turn(0)

    # What anything may call.

    @property
    def is_idle(self) -> bool:
        return not (self.running or self._asked or self._waiting or self._delayed)

    @property
    def is_in_demand(self) -> bool:
        """Whether a slot that came free might be used at once."""
        return bool(self._waiting or self._borrower)

    @property
    def is_aborted(self) -> bool:
        return self._ending is not None

    def add(self, job: Job, delay: float = 0) -> None:
        if self.is_stopped:
            return
        if delay > 0:
            self._delayed[job] = self.loop.call_later(delay, partial(self.add, job))
        else:
            self._delayed.pop(job, None)
            self._waiting.append(job)

    def release(self, job: Job, outcome: Outcome | None) -> None:
        """The job is over. With no outcome, it never ran."""
        key = self.running.pop(job)
        self._vacate(job)
        if self._borrower and outcome:
            code, number, timed_out = outcome
            self._borrower.give_back(key, exit_code=code, signal=number, timed_out=timed_out)
        elif self._borrower:
            self._borrower.withdraw(key)

    def withdraw(self, job: Job) -> None:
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
        for inlet in self._inlets:
            inlet.close()

    def abort(self) -> None:
        """Start nothing more, and end what runs."""
        self.stop()
        if self.end_all and not self._ending:
            self._ending = self.end_all()

    def interrupt(self, number: int) -> None:
        if self._ending and number == self.signal == signal.SIGINT:
            self._ending.kill()
        self.signal = self.signal or number
        self.abort()

    def _admit(self) -> None:
        while self._waiting and self._has_room_for(self._waiting[0]):
            job = self._waiting.popleft()
            beside = len(self.running) + len(self._asked)
            job.slot = heapq.heappop(self._free_slots) if self._free_slots else beside + 1
            self._used += job.weight
            self._last_key = key = self._last_key + 1
            self._asked[key] = job
            if self._borrower:
                self._borrower.ask(key, *job.describe(), weight=job.weight, priority=job.priority)
            else:
                self._granted(key, {})

    def _has_room_for(self, job: Job) -> bool:
        if self._used and self._used + job.weight > self.jobs:
            return False
        if self._spacing:
            return not self._asked and time.monotonic() >= self._next_start
        # Asking for more than the queue has would only push other people's work back.
        return not self._borrower or len(self._asked) < max(self._borrower.slots, 1)

    def _granted(self, key: int, variables: dict[str, str]) -> None:
        if job := self._asked.pop(key, None):
            self.running[job] = key
            job.start(variables)
            if self._spacing:
                self._next_start = time.monotonic() + self._spacing
                self.loop.call_later(self._spacing, lambda: None)

    def _withdraw(self, key: int) -> None:
        self._vacate(self._asked.pop(key))
        if self._borrower:
            self._borrower.withdraw(key)

    def _vacate(self, job: Job) -> None:
        self._used -= job.weight
        heapq.heappush(self._free_slots, job.slot)

    def _borrow_from(self, lender: Lender) -> "SlotClient":
        from spoold.protocol.borrower import SlotClient

        return SlotClient(self.loop, lender.paths, lender.queue, self._granted, self._lost)

    def _lost(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.stop()

    def _read(self, inlet: Inlet) -> bytes:
        self._turn(0)
        inlet.request()
        self.wait_for(inlet.has_arrived)
        return inlet.take()

    def _turn(self, timeout: float = UNLIMITED) -> None:
        if self._borrower:
            self._borrower.flush()
            self._mind_hunger()
        self.loop.turn(timeout)

    def _mind_hunger(self) -> None:
        """The writer of our input may hold the only slot, and be stuck on a full pipe."""
        is_hungry = self._asked and not self.running
        if is_hungry and not self._hunger:
            self._hunger = self.loop.call_later(_PATIENCE, partial(self._read_ahead, True))
        elif self._hunger and not is_hungry:
            self._hunger.cancel()
            self._hunger = None
            self._read_ahead(False)

    def _read_ahead(self, greedy: bool) -> None:
        for read_ahead in self.readers:
            read_ahead(greedy)

    def _close(self) -> None:
        try:
            self.settle()
            self.loop.call_later(_LAST_WORDS, self._give_up_if_signalled)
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
        self.loop.call_later(_LAST_WORDS, self._give_up_if_signalled)
