"""For `spoold check`: whether Slurm would take a queue's tasks. It changes nothing."""

import os
import shutil

from spoold.backends.slurm import commands, request
from spoold.backends.slurm.cluster import Cluster
from spoold.backends.slurm.commands import SlurmReply
from spoold.config import accounts, trust
from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.model.launch import Credentials
from spoold.model.options import Options
from spoold.reporting.health import Health
from spoold.system.loop import Loop

_COMMANDS = ("sbatch", "squeue", "scancel", "sinfo")


def examine(queue: Queue, directory: str) -> None:
    """Raise a Refusal if the commands or the directory are not in order, or Slurm objects."""
    if missing := [name for name in _COMMANDS if not shutil.which(name)]:
        raise BadConfig(
            f'queue "{queue.name}" needs {", ".join(missing)} on the PATH. '
            "Install Slurm's client commands."
        )
    trust.require_own(directory)
    nearest = os.path.realpath(trust.nearest_existing(directory))
    if not os.path.isdir(nearest) or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadConfig(f'queue "{queue.name}" cannot keep its jobs in {nearest}: not writable.')
    user = accounts.account(queue.uid) if os.geteuid() == 0 and queue.uid else None
    trust.require_passable(directory, queue.uid, f'the jobs of queue "{queue.name}"')
    if problem := _try_request(queue, user.identity if user else None).problem:
        raise BadConfig(f'Slurm does not take the tasks of queue "{queue.name}": {problem}.')


def _try_request(queue: Queue, credentials: Credentials | None) -> SlurmReply:
    loop = Loop()
    minutes = loop.run(Cluster(loop, Health()).max_time(queue.slurm))
    argv = request.sbatch(queue.slurm, Options(**queue.options), "spoold-check", minutes)
    return loop.run(commands.run(loop, [*argv, "--test-only"], credentials, request.WRAPPER))
