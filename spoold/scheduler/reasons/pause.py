"""`spoold pause`: a queue waits until it is resumed."""

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.scheduler.queues import Queues
from spoold.scheduler.reasons import Gate


class Paused(Gate):
    """Closes a queue that is paused."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    def check(self, queue: Queue, now: float) -> Wait | None:
        if self._queues.is_paused(queue.name):
            return Wait("pause", f'queue "{queue.name}" is paused')
        return None
