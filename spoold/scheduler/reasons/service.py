"""The gates that follow from the state of the daemon and its host, and from no option."""

from typing import NamedTuple

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.scheduler.queues import Queues
from spoold.scheduler.reasons import Gate, Lane

_ALL_TASKS = (Lane.ORDINARY, Lane.AWAITED, Lane.WEIGHTLESS)


class OutOfService(Gate):
    """Closes every queue while the daemon stops, and a queue whose config has a fault."""

    stops = _ALL_TASKS

    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    def check(self, queue: Queue, now: float) -> Wait | None:
        if self._queues.stopping:
            return Wait("stop", "the daemon is stopping")
        if queue.fault:
            return Wait("fault", f'queue "{queue.name}" is out of service: {queue.fault[:-1]}')
        return None


class Booting(Gate):
    """Keeps a backlog until the host is up. What a boot script waits for must still run."""

    stops = (Lane.ORDINARY,)

    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    def check(self, queue: Queue, now: float) -> Wait | None:
        return Wait("boot", "the host is still booting") if self._queues.booting else None


class _Stall(NamedTuple):
    problem: str
    first: float
    latest: float


class Stalled(Gate):
    """Rests a queue whose back end has just failed to start a task, for a cause that will pass."""

    stops = _ALL_TASKS
    REST = 1.0
    SPELL = 60.0  # stalls that come closer together than this are one

    def __init__(self) -> None:
        self._stalls: dict[str, _Stall] = {}  # by queue

    def begin(self, queue: str, problem: str, now: float) -> float:
        """Rest a queue, and return for how long it has kept stalling."""
        last = self._stalls.get(queue)
        first = last.first if last and 0 <= now - last.latest < self.SPELL else now
        self._stalls[queue] = _Stall(problem, first, now)
        return now - first

    def check(self, queue: Queue, now: float) -> Wait | None:
        if (stall := self._stalls.get(queue.name)) and 0 <= now - stall.latest < self.REST:
            why = f"tasks cannot be started: {stall.problem}"
            return Wait("stall", why, stall.latest + self.REST)
        return None
