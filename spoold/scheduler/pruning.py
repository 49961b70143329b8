"""Removing the history and output that have expired."""

import os
import shutil
import time
from collections.abc import Generator
from contextlib import suppress

from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.health import Health
from spoold.loop import Coroutine, Loop
from spoold.scheduler.core import Scheduler
from spoold.store import expiry
from spoold.store.database import Unavailable
from spoold.store.history import History

_LONGEST_REST, _SHORTEST_REST = 600.0, 1.0


class Pruning:
    def __init__(self, loop: Loop, scheduler: Scheduler, paths: Paths, health: Health) -> None:
        self._db = scheduler.db
        self._paths = paths
        self._queues = scheduler.queues
        self._watched = scheduler.waits
        self._loop = loop
        loop.begin(self._keep_pruning())

    def _keep_pruning(self) -> Coroutine:
        last = time.monotonic()
        while True:
            shortest = min(queue.keep for queue in self._queues.config.queues.values())
            if time.monotonic() - last > min(shortest / 10, _LONGEST_REST):
                with suppress(Unavailable):  # the dispatcher reports the disk's troubles
                    yield from self.prune(None, None)
                last = time.monotonic()
            yield self._loop.after(_SHORTEST_REST)

    def prune(self, older_than: float | None, only: str | None) -> Generator[None, None, int]:
        removed = 0
        for name in [only] if only else History(self._db, 0).tallies():
            configured = self._queues.config.queues
            keep = configured.get(name, configured[DEFAULT_QUEUE]).keep
            before = time.time() - (keep if older_than is None else older_than)
            while piece := expiry.expired(self._db, name, before, self._watched):
                self._remove_output(piece)  # first: on a full disk it makes room for the commit
                with self._db.transaction():
                    expiry.remove(self._db, piece)
                removed += len(piece)
                yield
        return removed

    def _remove_output(self, piece: list[int]) -> None:
        directories = [self._paths.output_of(task) for task in piece]
        for directory in filter(os.path.exists, directories):
            shutil.rmtree(directory, ignore_errors=True)
        # A runner may be about to create its own directory in the parent of a task that runs.
        busy = {
            os.path.dirname(self._paths.output_of(t.id)) for t, _ in History(self._db, 0).running()
        }
        for parent in {*map(os.path.dirname, directories)} - busy:
            with suppress(OSError):
                os.rmdir(parent)
