"""The keys `max_load` and `min_free_memory`: a queue waits while the host is busy."""

import os

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.reporting import text
from spoold.scheduler.reasons import Gate
from spoold.system import procfs

_POLL = 1.0  # the kernel tells of neither


class Load(Gate):
    """Closes a queue while the load is too high, or too little memory is free."""

    def concerns(self, queue: Queue) -> bool:
        return bool(queue.max_load or queue.min_free_memory)

    def check(self, queue: Queue, now: float) -> Wait | None:
        if queue.max_load and (load := os.getloadavg()[0]) > queue.max_load:
            why = f"the load is {load:.2f}, above max_load ({queue.max_load:g})"
            return Wait("load", why, now + _POLL)
        if (
            queue.min_free_memory
            and (free := procfs.memory("MemAvailable")) < queue.min_free_memory
        ):
            least = text.size(queue.min_free_memory)
            why = f"{text.size(free)} of memory is free, below min_free_memory ({least})"
            return Wait("memory", why, now + _POLL)
        return None
