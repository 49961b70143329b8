"""Attempts on a Slurm cluster, one job each."""

import os
from collections import defaultdict
from functools import partial

from spoold.backends.interface import Backend, Report
from spoold.backends.slurm import checkup
from spoold.backends.slurm.backoff import Backoff
from spoold.backends.slurm.cluster import Cluster
from spoold.backends.slurm.job import SlurmJob
from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.model.launch import Launch
from spoold.model.options import Options, Settings
from spoold.reporting.health import Health
from spoold.system.loop import Loop

_PREFIX = "slurm-"
_HONOURED = ("memory", "cpu", "nice")  # the options of a process that reach the job


class SlurmBackend(Backend):
    """Runs attempts as Slurm jobs. A handle is a job's directory, whose base name is the job's.

    It holds each attempt by its token, as reserved or as a job, until the dispatcher releases it.
    """

    lends_slots = False

    def __init__(self, loop: Loop, paths: Paths, report: Report, health: Health) -> None:
        self._paths = paths
        self._report = report
        self._cluster = Cluster(loop, health)
        self._reserved: dict[str, tuple[str, Queue]] = {}
        self._backoffs = defaultdict[str, Backoff](Backoff)  # by queue
        self._jobs: dict[str, SlurmJob] = {}

    def examine(self, queue: Queue) -> None:
        checkup.examine(queue, self._directory(queue))

    def check(self, queue: Queue, options: Settings) -> None:
        for name in Options(**options).of_process():
            if name not in _HONOURED:
                raise Refusal(f'the option "{name}" does not work on Slurm. Use a local queue.')

    def reserve(self, queue: Queue, token: str) -> str:
        self._backoffs[queue.name].admit()
        # Not named after the token: anyone on the cluster can read a job's name.
        handle = f"{self._directory(queue)}/spoold-{os.urandom(12).hex()}"
        self._reserved[token] = handle, queue
        return handle

    def start(self, launch: Launch, payload: bytes) -> None:
        handle, queue = self._reserved.pop(launch.token)
        self._jobs[launch.token] = self._job(handle, launch.token)
        self._jobs[launch.token].start(launch, payload, queue.slurm, self._backoffs[queue.name])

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

    def _job(self, handle: str, token: str) -> SlurmJob:
        return SlurmJob(self._cluster, handle, self._receipt(token), partial(self._report, token))

    def _receipt(self, token: str) -> str:
        return f"{self._paths.handles}/{_PREFIX}{token}"

    def _directory(self, queue: Queue) -> str:
        return os.path.normpath(queue.slurm.directory or f"{self._paths.state}/slurm")
