"""Asking the gates whether a queue may start anything."""

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.scheduler.queues import Queues
from spoold.scheduler.reasons import Gate, Lane


class Gates:
    """The gates, in the order in which their reasons are given."""

    def __init__(self, queues: Queues, units: list[Gate]) -> None:
        self._queues = queues
        self._units = units
        self._chosen: dict[tuple[str, Lane], tuple[Queue, list[Gate]]] = {}

    def check(self, name: str, now: float, lane: Lane = Lane.ORDINARY) -> Wait | None:
        """Say why nothing starts in a queue, however many slots are free."""
        if not (queue := self._queues.get(name)):
            return Wait("config", f'queue "{name}" is no longer in the config')
        for unit in self._of(queue, lane):
            if wait := unit.check(queue, now):
                return wait
        return None

    def stays_open(self, name: str, now: float) -> bool:
        """Tell whether a queue is open, and would be so after any number of starts."""
        queue = self._queues.get(name)
        if not queue or self.check(name, now):
            return False
        return not any(unit.counts_starts for unit in self._of(queue, Lane.ORDINARY))

    def started(self, name: str, now: float, lane: Lane) -> None:
        queue = self._queues.get(name)
        assert queue
        for unit in self._of(queue, lane):
            if unit.counts_starts:
                unit.started(queue, now)

    def _of(self, queue: Queue, lane: Lane) -> list[Gate]:
        """Return the gates of one lane of a queue. They are chosen anew for each new config."""
        known = self._chosen.get((queue.name, lane))
        if not known or known[0] is not queue:
            units = [unit for unit in self._units if lane in unit.stops and unit.concerns(queue)]
            known = self._chosen[queue.name, lane] = queue, units
        return known[1]
