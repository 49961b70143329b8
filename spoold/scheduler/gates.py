"""Asking the gates whether a queue may start anything."""

from spoold.model.schedule import Wait
from spoold.scheduler.queues import Queues
from spoold.scheduler.reasons import Gate, Lane


class Gates:
    """The gates, in the order in which their reasons are given."""

    def __init__(self, queues: Queues, units: list[Gate]) -> None:
        self._queues = queues
        self._by_lane = {lane: [unit for unit in units if lane in unit.stops] for lane in Lane}

    def check(self, name: str, now: float, lane: Lane = Lane.ORDINARY) -> Wait | None:
        """Say why nothing starts in a queue, however many slots are free."""
        if not (queue := self._queues.get(name)):
            return Wait("config", f'queue "{name}" is no longer in the config')
        for unit in self._by_lane[lane]:
            if wait := unit.check(queue, now):
                return wait
        return None

    def stays_open(self, name: str, now: float) -> bool:
        """Tell whether a queue is open, and would be so after any number of starts."""
        queue = self._queues.get(name)
        if not queue or self.check(name, now):
            return False
        return not any(unit.counts_starts(queue) for unit in self._by_lane[Lane.ORDINARY])

    def started(self, name: str, now: float, lane: Lane) -> None:
        queue = self._queues.get(name)
        assert queue
        for unit in self._by_lane[lane]:
            unit.started(queue, now)
