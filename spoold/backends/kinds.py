"""Every back end, by the name that a queue's `backend` gives it."""

from spoold.backends.interface import Backend, Report
from spoold.backends.local import LocalBackend
from spoold.backends.slurm import SlurmBackend
from spoold.config.places import Places
from spoold.journal import Troubles
from spoold.loop import Loop


def make_backends(
    loop: Loop, places: Places, report: Report, troubles: Troubles, open_files: int
) -> dict[str, Backend]:
    return {
        "local": LocalBackend(loop, places, report, open_files),
        "slurm": SlurmBackend(loop, places, report, troubles),
    }
