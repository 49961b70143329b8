"""The trouble of a queue that cannot go on, because the jobs in its slots are stalled on pipes."""

from collections.abc import Collection

from spoold.backends.borrowed import Borrower
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler

_TROUBLE_AFTER, _ALERT_AFTER = 5.0, 600.0


class Hangs:
    """Reports each queue in which work waits, while all that has a slot is stalled or idle.

    It holds the time at which each such queue came to a stop. The dispatcher calls it each turn.
    """

    def __init__(self, scheduler: Scheduler, health: Health) -> None:
        self._scheduler = scheduler
        self._health = health
        self._since: dict[str, float] = {}

    def look(self, borrowers: Collection[Borrower]) -> None:
        stalled = [h.token for each in borrowers for h in each.held.values() if h.is_stalled]
        if not (stalled or self._since):
            return
        now, running = self._scheduler.now(), self._scheduler.ledger.occupancy().by_token
        commands = {running[token].task.queue: running[token].task for token in stalled}
        stuck = [
            name
            for name in commands
            if self._has_work(name, borrowers) and self._scheduler.waits.loans.rests(name, stalled)
        ]
        for name in self._since.keys() - stuck:
            self._health.clear(_subject(name))
        self._since = {name: self._since.get(name, now) for name in stuck}
        for name, since in self._since.items():
            message = (
                f"{commands[name].label} is stalled on its input or output, and other work waits "
                "for its slot. See to the other end of the pipe, or cancel the task."
            )
            if now - since > _TROUBLE_AFTER:
                alerted = name if now - since > _ALERT_AFTER else None
                self._health.report(_subject(name), message, queue=alerted)

    def _has_work(self, queue: str, borrowers: Collection[Borrower]) -> bool:
        """Tell whether work waits for a slot, besides the next jobs of a stalled fan-out."""
        asks = (ask for each in borrowers if each.queue == queue for ask in each.asks.values())
        is_asked = any(
            not any(h.is_stalled and h.asker == ask.asker for h in ask.borrower.held.values())
            for ask in asks
        )
        is_open = not self._scheduler.gates.check(queue, self._scheduler.now())
        return is_open and (is_asked or self._scheduler.ledger.has_ready(queue))


def _subject(queue: str) -> str:
    return f'the slots of queue "{queue}"'
