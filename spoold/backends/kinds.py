"""Every back end, by the name that a queue's `backend` gives it."""

from spoold.backends.interface import Backend, Report
from spoold.backends.local import LocalBackend
from spoold.backends.slurm import SlurmBackend
from spoold.config.paths import Paths
from spoold.reporting.health import Health
from spoold.system.loop import Loop


def make_backends(
    loop: Loop, paths: Paths, report: Report, health: Health, open_files: int
) -> dict[str, Backend]:
    return {
        "local": LocalBackend(loop, paths, report, open_files),
        "slurm": SlurmBackend(loop, paths, report, health),
    }
