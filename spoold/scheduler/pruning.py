"""Removing history, with its output: when it has expired, or when a command asks."""

import os
import time
from contextlib import suppress
from functools import partial

from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.model.task import Task
from spoold.output.limit import remove_output
from spoold.scheduler.core import Scheduler
from spoold.store import batches, expiry, outputs, tasks
from spoold.store.database import Unavailable
from spoold.system.disk import remove_tree
from spoold.system.loop import Coroutine, Loop, Steps

_LONGEST_REST = 600.0


class Pruning:
    """Removes ended tasks a piece at a time, so that it holds up nothing else.

    It runs by itself ten times within the shortest `keep`, and the API calls it for `prune`.
    """

    def __init__(self, loop: Loop, scheduler: Scheduler, paths: Paths) -> None:
        self._db = scheduler.db
        self._paths = paths
        self._queues = scheduler.queues
        self._ledger = scheduler.ledger
        self._waits = scheduler.waits
        self._loop = loop
        loop.begin(self._keep_pruning())

    def _keep_pruning(self) -> Coroutine:
        last = time.monotonic()
        while True:
            shortest_keep = min(queue.keep for queue in self._queues.config.queues.values())
            if time.monotonic() - last > min(shortest_keep / 10, _LONGEST_REST):
                with suppress(Unavailable):  # the dispatcher reports the disk's troubles
                    yield from self.prune(None, None)
                last = time.monotonic()
            yield self._loop.after(1.0)

    def prune(self, older_than: float | None, only: str | None) -> Steps[int]:
        """Remove what has outlived `keep` or `older_than`, and return how many records went."""
        configured = self._queues.config.queues
        now = time.time()
        removed = 0
        for name, oldest in expiry.oldest_by_queue(self._db):
            keep = configured.get(name, configured[DEFAULT_QUEUE]).keep
            before = now - (keep if older_than is None else older_than)
            if oldest < before and only in (None, name):
                while piece := expiry.expired(self._db, name, before, self._waits):
                    removed += self._remove(piece)
                    yield None
        return removed

    def prune_named(self, ids: list[int]) -> Steps[tuple[int, list[str]]]:
        """Remove these tasks. Return how many records went, and why each of the others stays."""
        removed, kept = 0, []
        for first in range(0, len(ids), expiry.PIECE):
            named = ids[first : first + expiry.PIECE]
            while piece := expiry.removable(self._db, named, self._waits):
                removed += self._remove(piece)
                yield None
            for task in filter(None, (tasks.get(self._db, each) for each in named)):
                kept.append((yield from self._keep_record(task)))
        return removed, kept

    def _keep_record(self, task: Task) -> Steps[str]:
        """Remove only the output of a task whose record must stay, and return why it must."""
        if not task.ended_at:
            return f"{task.label} is still {task.state}. Cancel it first."
        last = task.id + batches.size(self._db, task)
        while piece := outputs.between(self._db, task.id, last):
            remove_output(self._db, self._paths, piece, "prune")
            yield None
        why = "it is part of a batch" if task.batch else "a task, command or alert still needs it"
        return f"the output of {task.label} is removed, but not its record: {why}."

    def _remove(self, piece: list[int]) -> int:
        self._db.require_same_files()
        self._remove_directories(piece)  # first: on a full disk it makes room for the commit
        self._db.commit_even_if_full(partial(expiry.remove, self._db, piece))
        return len(piece)

    def _remove_directories(self, piece: list[int]) -> None:
        directories = [self._paths.output_of(task) for task in piece]
        for directory in filter(os.path.exists, directories):
            remove_tree(directory)
        # A runner may be about to create its own directory in the parent of a task that runs.
        running = self._ledger.occupancy().by_task
        busy = {os.path.dirname(self._paths.output_of(task)) for task in running}
        for parent in {*map(os.path.dirname, directories)} - busy:
            with suppress(OSError):
                os.rmdir(parent)
