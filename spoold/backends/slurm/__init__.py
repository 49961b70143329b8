"""Attempts on a Slurm cluster, one job each.

Every daemon loads this module, so the rest of the package is loaded only once it is needed.
"""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from spoold.backends.interface import Report
from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.health import Health
from spoold.loop import Loop
from spoold.model.launch import Launch
from spoold.model.options import Settings

if TYPE_CHECKING:
    from spoold.backends.slurm.attempt import Attempt
    from spoold.backends.slurm.site import Site

_PREFIX = "slurm-"


class SlurmBackend:
    """A handle is the path of the job's folder, and its last part is the job's name in Slurm."""

    lends_slots = False

    def __init__(self, loop: Loop, paths: Paths, report: Report, health: Health) -> None:
        self._loop = loop
        self._paths = paths
        self._report = report
        self._health = health
        self._reserved: dict[str, tuple[str, Queue]] = {}
        self._attempts: dict[str, Attempt] = {}

    def examine(self, queue: Queue) -> None:
        from spoold.backends.slurm import checkup

        checkup.examine(queue, self._directory(queue))

    def check(self, queue: Queue, options: Settings) -> None:
        """Only Slurm knows what it will refuse."""

    def reserve(self, queue: Queue, token: str) -> str:
        # Not named after the token: anyone on the cluster can read a job's name.
        handle = f"{self._directory(queue)}/spoold-{os.urandom(12).hex()}"
        self._reserved[token] = handle, queue
        return handle

    def start(self, job: Launch, payload: bytes) -> None:
        handle, queue = self._reserved.pop(job.token)
        self._attempts[job.token] = self._attempt(handle, job.token)
        self._attempts[job.token].start(job, payload, queue.slurm)

    def adopt(self, handle: str, token: str) -> None:
        self._attempts[token] = self._attempt(handle, token)
        self._attempts[token].adopt()

    def resume(self) -> None:
        for name in os.listdir(self._paths.handles):
            token = name.removeprefix(_PREFIX)
            if token != name and token not in self._attempts:
                self._site.clear_away(self._receipt(token))

    def cancel(self, token: str) -> None:
        if token in self._attempts:
            self._attempts[token].cancel()

    def release(self, token: str) -> None:
        self._reserved.pop(token, None)
        if attempt := self._attempts.pop(token, None):
            attempt.release()

    def describe(self, token: str) -> dict[str, str]:
        return self._attempts[token].describe() if token in self._attempts else {}

    def enclosing(self, pid: int) -> str | None:
        return None

    def drain(self, grace: float, kill: bool = False) -> None:
        """Launcher go on, and the next daemon adopts them."""

    def is_drained(self) -> bool:
        return True

    def close(self) -> None:
        """What is under way is safe to drop at any point, as it must be for a crash."""

    @cached_property
    def _site(self) -> "Site":
        from spoold.backends.slurm.site import Site

        return Site(self._loop, self._health)

    def _attempt(self, handle: str, token: str) -> "Attempt":
        from spoold.backends.slurm.attempt import Attempt

        return Attempt(self._site, handle, self._receipt(token), lambda r: self._report(token, r))

    def _receipt(self, token: str) -> str:
        return f"{self._paths.handles}/{_PREFIX}{token}"

    def _directory(self, queue: Queue) -> str:
        return os.path.normpath(queue.slurm.directory or f"{self._paths.state}/slurm")
