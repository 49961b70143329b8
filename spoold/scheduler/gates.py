"""The gates: the reasons for a whole queue to start nothing, however many slots are free.

A gate is a function that says why a queue is closed, or returns None. It is asked again at the
`until` of its answer, or when the queue is woken. To add one, write it here and give it a row in
`Gates.__init__`. `show` and `status` then give its reason.
"""

import os
from collections.abc import Callable
from enum import IntEnum, auto
from math import inf
from typing import NamedTuple

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.model.window import next_opening
from spoold.reporting import text
from spoold.scheduler.queues import Queues
from spoold.store import starts
from spoold.store.database import Database
from spoold.system import procfs

STALL_REST = 1.0  # how long a queue is closed after a start has failed
STALL_SPELL = 60.0  # stalls that come closer together than this count as one

_POLL = 1.0  # for what the kernel sends no event about
_RATE_MARGIN = 0.1  # a process begins a little after its start is recorded

Gate = Callable[[Queue, float], Wait | None]


class Lane(IntEnum):
    """The kinds of start that gates tell apart."""

    ORDINARY = auto()
    AWAITED = auto()  # a command is blocked until it has run
    NESTED = auto()  # a fan-out's command, in the slot of the task that the fan-out runs in
    WEIGHTLESS = auto()  # a task of weight 0


_NEW_SLOTS = {Lane.ORDINARY, Lane.AWAITED}  # all that takes a slot; right for most gates
_ALL_TASKS = _NEW_SLOTS | {Lane.WEIGHTLESS}
_ALL_IN_SLOTS = _NEW_SLOTS | {Lane.NESTED}


class _Stall(NamedTuple):
    problem: str
    first: float
    latest: float


class Gates:
    """Asks the gates of a queue in order, and gives the reason of the first that is closed.

    It holds each queue's latest stall, which the dispatcher reports. `Selection` checks before each
    start and calls `started` after it. Checking changes nothing, so reports may check too.
    """

    def __init__(self, db: Database, queues: Queues) -> None:
        self._db = db
        self._queues = queues
        self._stalls: dict[str, _Stall] = {}  # by queue
        self._gates: list[tuple[Gate, set[Lane]]] = [  # each with the lanes that it stops
            (self._out_of_service, _ALL_TASKS),
            (self._paused, _NEW_SLOTS),
            (self._booting, {Lane.ORDINARY}),  # what a boot script waits for must still run
            (_outside_window, _NEW_SLOTS),
            (self._at_rate, _ALL_IN_SLOTS),
            (_high_load, _NEW_SLOTS),
            (_low_memory, _NEW_SLOTS),
            (self._stalled, _ALL_TASKS),
        ]

    def check(self, name: str, now: float, lane: Lane = Lane.ORDINARY) -> Wait | None:
        """Say why nothing starts in one lane of a queue."""
        if not (queue := self._queues.get(name)):
            return Wait("config", f'queue "{name}" is no longer in the config')
        for gate, lanes in self._gates:
            if lane in lanes and (wait := gate(queue, now)):
                return wait
        return None

    def stays_open(self, name: str, now: float) -> bool:
        """Tell whether a queue is open, and would be so after any number of starts."""
        queue = self._queues.get(name)
        return bool(queue and not queue.rate and not self.check(name, now))

    def started(self, name: str, now: float, lane: Lane) -> None:
        """Count a start towards its queue's rate."""
        queue = self._queues.get(name)
        if queue and queue.rate and lane in _ALL_IN_SLOTS:
            starts.add(self._db, name, now, keep=queue.rate.starts)

    def stall(self, name: str, problem: str, now: float) -> float:
        """Rest a queue that has failed to start a task. Return for how long it has kept failing."""
        last = self._stalls.get(name)
        first = last.first if last and 0 <= now - last.latest < STALL_SPELL else now
        self._stalls[name] = _Stall(problem, first, now)
        return now - first

    def _out_of_service(self, queue: Queue, now: float) -> Wait | None:
        if self._queues.stopping:
            return Wait("stop", "the daemon is stopping")
        if queue.fault:
            return Wait("fault", f'queue "{queue.name}" is out of service: {queue.fault[:-1]}')
        return None

    def _paused(self, queue: Queue, now: float) -> Wait | None:
        if (until := self._queues.paused_until(queue.name)) <= now:
            return None
        end = until if until < inf else None
        return Wait("pause", f'queue "{queue.name}" is {text.paused(end, now)}', end)

    def _booting(self, queue: Queue, now: float) -> Wait | None:
        return Wait("boot", "the host is still booting") if self._queues.booting else None

    def _at_rate(self, queue: Queue, now: float) -> Wait | None:
        """Close a queue until the oldest of its last starts has left the span of its `rate`."""
        if not queue.rate:
            return None
        most, span = queue.rate
        oldest = starts.nth_last(self._db, queue.name, most)
        if oldest is None or (until := oldest + span + min(_RATE_MARGIN, span / 10)) <= now:
            return None
        limit = f"{text.count(most, 'start')} in {text.duration(span)}"
        why = f'queue "{queue.name}" is at its rate of {limit}, {text.until(until, now)}'
        return Wait("rate", why, until)

    def _stalled(self, queue: Queue, now: float) -> Wait | None:
        stall = self._stalls.get(queue.name)
        if stall and 0 <= now - stall.latest < STALL_REST:
            why = f"tasks cannot be started: {stall.problem}"
            return Wait("stall", why, stall.latest + STALL_REST)
        return None


def _outside_window(queue: Queue, now: float) -> Wait | None:
    if not queue.window or (until := next_opening(queue.window, now)) == now:
        return None
    hours = ", ".join(window.text for window in queue.window)
    why = f'queue "{queue.name}" is outside its window ({hours}) {text.until(until, now)}'
    return Wait("window", why, until)


def _high_load(queue: Queue, now: float) -> Wait | None:
    if not queue.max_load or (load := os.getloadavg()[0]) <= queue.max_load:
        return None
    why = f"the load is {load:.2f}, above max_load ({queue.max_load:g})"
    return Wait("load", why, now + _POLL)


def _low_memory(queue: Queue, now: float) -> Wait | None:
    least = queue.min_free_memory
    if not least or (free := procfs.memory("MemAvailable")) >= least:
        return None
    why = f"{text.size(free)} of memory is free, below min_free_memory ({text.size(least)})"
    return Wait("memory", why, now + _POLL)
