"""Attempts on a Slurm cluster, one job each.

Every daemon loads this module, so the rest of the package is loaded only once it is needed.
"""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from spoold.backends.interface import Backend, Report
from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.model.launch import Launch
from spoold.model.options import Options, Settings
from spoold.reporting.health import Health
from spoold.system.loop import Loop

if TYPE_CHECKING:
    from spoold.backends.slurm.backoff import Backoff
    from spoold.backends.slurm.cluster import Cluster
    from spoold.backends.slurm.job import SlurmJob

_PREFIX = "slurm-"
_HONOURED = ("memory", "cpu", "nice")  # the options of a process that reach the job


class SlurmBackend(Backend):
    """Runs attempts as Slurm jobs. A handle is a job's directory, whose base name is the job's."""

    lends_slots = False

    def __init__(self, loop: Loop, paths: Paths, report: Report, health: Health) -> None:
        self._loop = loop
        self._paths = paths
        self._report = report
        self._health = health
        self._reserved: dict[str, tuple[str, Queue]] = {}
        self._backoffs: dict[str, Backoff] = {}
        self._jobs: dict[str, SlurmJob] = {}

    def examine(self, queue: Queue) -> None:
        from spoold.backends.slurm import checkup

        checkup.examine(queue, self._directory(queue))

    def check(self, queue: Queue, options: Settings) -> None:
        for name in Options(**options).of_process():
            if name not in _HONOURED:
                raise Refusal(f'the option "{name}" does not work on Slurm. Use a local queue.')

    def reserve(self, queue: Queue, token: str) -> str:
        self._backoff(queue).admit()
        # Not named after the token: anyone on the cluster can read a job's name.
        handle = f"{self._directory(queue)}/spoold-{os.urandom(12).hex()}"
        self._reserved[token] = handle, queue
        return handle

    def start(self, launch: Launch, payload: bytes) -> None:
        handle, queue = self._reserved.pop(launch.token)
        self._jobs[launch.token] = self._job(handle, launch.token)
        self._jobs[launch.token].start(launch, payload, queue.slurm, self._backoff(queue))

    def adopt(self, handle: str, token: str) -> None:
        self._jobs[token] = self._job(handle, token)
        self._jobs[token].adopt()

    def resume(self) -> None:
        for name in os.listdir(self._paths.handles):
            token = name.removeprefix(_PREFIX)
            if token != name and token not in self._jobs:
                self._cluster.clear_away(self._receipt(token))

    def cancel(self, token: str) -> None:
        if token in self._jobs:
            self._jobs[token].cancel()

    def release(self, token: str) -> None:
        self._reserved.pop(token, None)
        if job := self._jobs.pop(token, None):
            job.release()

    def describe(self, token: str) -> dict[str, str]:
        return self._jobs[token].describe() if token in self._jobs else {}

    @cached_property
    def _cluster(self) -> "Cluster":
        from spoold.backends.slurm.cluster import Cluster

        return Cluster(self._loop, self._health)

    def _job(self, handle: str, token: str) -> "SlurmJob":
        from spoold.backends.slurm.job import SlurmJob

        return SlurmJob(
            self._cluster, handle, self._receipt(token), lambda r: self._report(token, r)
        )

    def _backoff(self, queue: Queue) -> "Backoff":
        from spoold.backends.slurm.backoff import Backoff

        return self._backoffs.setdefault(queue.name, Backoff())

    def _receipt(self, token: str) -> str:
        return f"{self._paths.handles}/{_PREFIX}{token}"

    def _directory(self, queue: Queue) -> str:
        return os.path.normpath(queue.slurm.directory or f"{self._paths.state}/slurm")
