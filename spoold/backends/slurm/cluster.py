"""What all of a daemon's Slurm jobs share: the way to the controller, and to the directories."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from spoold.backends.slurm import commands, job_dir, receipt, request
from spoold.backends.slurm.commands import SlurmReply
from spoold.backends.slurm.squeue_poller import SqueuePoller
from spoold.config.file import Slurm
from spoold.reporting.health import Health
from spoold.system.io_thread import IoThread
from spoold.system.loop import Coroutine, Loop, Steps

RETRY = 5.0  # seconds between two calls of scancel for one job

_LIMITS_LAST = 10.0  # seconds for which a partition's time limit is cached


class Cluster:
    """Holds the squeue pollers, a thread for each shared directory, and the line of requests.

    There is one in a daemon, and each `SlurmJob` calls it. In each method, `clusters` is the value
    of sbatch's --clusters, if a queue gives one.
    """

    def __init__(self, loop: Loop, health: Health) -> None:
        self.loop = loop
        self.health = health
        self._pollers: dict[str | None, SqueuePoller] = {}
        self._threads: dict[str, IoThread] = {}
        self._line: deque[object] = deque()
        self._limits: dict[tuple[str, ...], tuple[float, int | None]] = {}

    def squeue(self, clusters: str | None) -> SqueuePoller:
        """Return the poller that serves all jobs on these clusters."""
        if clusters not in self._pollers:
            self._pollers[clusters] = SqueuePoller(self.loop, self.health, clusters)
        return self._pollers[clusters]

    def io(self, handle: str) -> IoThread:
        """Return the thread of a job's shared directory. One that hangs holds up no other."""
        if (directory := os.path.dirname(handle)) not in self._threads:
            self._threads[directory] = IoThread(self.loop, self.health, directory)
        return self._threads[directory]

    @contextmanager
    def place_in_line(self) -> Iterator[Callable[[], bool]]:
        """Give a test for being first. Requests go one at a time, so Slurm gets them in order."""
        self._line.append(place := object())
        try:
            yield lambda: self._line[0] is place
        finally:
            self._line.remove(place)

    def max_time(self, settings: Slurm) -> Steps[int | None]:
        """Return the most minutes that a queue's partition allows a job, if it sets a limit."""
        argv = request.sinfo(settings)
        expires, minutes = self._limits.get(tuple(argv), (0, None))
        if time.monotonic() > expires:
            reply = yield from commands.run(self.loop, argv)
            if not reply.problem:
                minutes = request.max_time(settings, reply.output)
                self._limits[tuple(argv)] = time.monotonic() + _LIMITS_LAST, minutes
        return minutes

    def scancel(self, handle: str, clusters: str | None, *flags: str) -> Steps[SlurmReply]:
        """Cancel a job by its name: a controller that has lost it may give its id to another."""
        replies = []
        with self.place_in_line() as is_first:
            yield is_first
            for cluster in (clusters or "").split(","):  # scancel takes only one
                argv = ["scancel", f"--name={os.path.basename(handle)}", *request.on(cluster)]
                replies.append((yield from commands.run(self.loop, [*argv, *flags])))
        return max(replies, key=lambda reply: bool(reply.problem))

    def clear_away(self, receipt_path: str) -> None:
        """Tidy up after a daemon that died once it had stored a job's result."""
        if found := receipt.read(receipt_path)[0]:
            self.loop.begin(self.tidy(found.folder, receipt_path, may_be_in_slurm=True))
        else:
            _remove(receipt_path)

    def tidy(self, handle: str, receipt_path: str, may_be_in_slurm: bool) -> Coroutine:
        """Remove a job from Slurm, then its directory, and last its receipt."""
        found, _ = receipt.read(receipt_path)
        clusters, script = (found.clusters, found.script) if found else (None, None)
        while may_be_in_slurm and (yield from self.scancel(handle, clusters)).is_transient:
            yield self.loop.after(RETRY)
        yield from self.io(handle).do(partial(job_dir.remove, handle, script))
        _remove(receipt_path)


def _remove(receipt_path: str) -> None:
    with suppress(OSError):  # the next daemon tries again
        os.unlink(receipt_path)
