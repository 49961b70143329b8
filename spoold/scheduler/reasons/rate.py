"""The key `rate`: a queue waits while it has had so many starts within the span."""

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.reporting import text
from spoold.scheduler.reasons import Gate, Lane
from spoold.store import starts
from spoold.store.database import Database

# A process begins a little after its start is recorded, and the first ones the latest.
MARGIN = 0.1


class RateLimit(Gate):
    """Closes a queue until the oldest of its last starts has left the span."""

    stops = (Lane.ORDINARY, Lane.AWAITED, Lane.NESTED)
    counts_starts = True

    def __init__(self, db: Database) -> None:
        self._db = db

    def concerns(self, queue: Queue) -> bool:
        return bool(queue.rate)

    def check(self, queue: Queue, now: float) -> Wait | None:
        assert queue.rate
        most, span = queue.rate
        oldest = starts.nth_last(self._db, queue.name, most)
        if oldest is None or (until := oldest + span + min(MARGIN, span / 10)) <= now:
            return None
        limit = f"{text.count(most, 'start')} in {text.duration(span)}"
        why = f'queue "{queue.name}" is at its rate of {limit}, {text.until(until, now)}'
        return Wait("rate", why, until)

    def started(self, queue: Queue, now: float) -> None:
        assert queue.rate
        starts.add(self._db, queue.name, now, keep=queue.rate.starts)
