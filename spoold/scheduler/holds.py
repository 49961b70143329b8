"""Passing queued tasks through the holds, each time that one of these may have changed its mind."""

from collections.abc import Callable
from functools import partial

from spoold.model.schedule import Wait
from spoold.model.task import Event, Skip, Task
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import Hold


class Holds:
    """The holds, in the order in which a task passes them."""

    def __init__(self, ledger: Ledger, units: list[Hold], clock: Callable[[], float]) -> None:
        self._units = units
        self._ledger = ledger
        self._clock = clock
        for unit in units:
            if unit.follows:
                ledger.observe(partial(self._review_affected, unit), *unit.follows)

    def check(self, task: Task, now: float) -> Wait | Skip | None:
        """Return the answer of the first hold that stops a task. This changes nothing."""
        for unit in self._units:
            if answer := unit.check(task, now):
                return answer
        return None

    def review(self, task: Task, now: float) -> None:
        """Store what a queued task now waits for, or skip it if it can never run."""
        answer = None
        for unit in self._units:
            unit.reach(task)
            if answer := unit.check(task, now):
                break
        if isinstance(answer, Skip):
            self._ledger.skip(task, answer, now)
        else:
            self._ledger.hold(task, answer.cause if answer else None)

    def advance(self, now: float) -> None:
        """Review a piece of the tasks whose time has come."""
        for unit in self._units:
            for task in unit.due(now):
                self.review(task, now)

    def next_due(self, now: float) -> float | None:
        return min(filter(None, (unit.next_due(now) for unit in self._units)), default=None)

    def _review_affected(self, unit: Hold, event: Event) -> None:
        for task in unit.affected(event):
            self.review(task, self._clock())
