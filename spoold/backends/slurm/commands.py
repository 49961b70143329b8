"""Running Slurm's commands as children that the loop watches."""

import os
import re
from typing import NamedTuple

from spoold.model.launch import Credentials
from spoold.process import helpers
from spoold.system.loop import Loop, Steps

_PATIENCE = 180.0  # sbatch itself tries a full controller for two minutes
_LONGEST_MESSAGE = 500
# Any other SLURM_, SBATCH_ or SQUEUE_ variable would change a request or filter an answer.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# Slurm's commands exit 1 whatever went wrong, so only their words tell what happened. After the
# first kind of failure the request may have been carried out. After the second it surely was not.
_UNANSWERED = re.compile(
    "timed out|zero bytes|connection reset|(send|receive|shutdown) failure|not connected"
    "|unexpected message|insane message|was killed",
    re.IGNORECASE,
)
_NOT_NOW = re.compile(
    "unable to (contact|establish|resolve)|connection (refused|failure)|standby mode"
    "|authentication (error|credential)|talking to the database|persistent connection"
    "|temporarily |try again|rate limit|(Max|Grp)SubmitJob|(submissions|presently) disabled"
    "|(partition|node) not available|not (available|usable) now|partition in down|nodes are busy"
    "|maintenance reservation|i/o error|input/output error|no space left|too many open files"
    "|cannot allocate memory",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"^(\w+: )?(error: )?")  # as in "sbatch: error: "


class SlurmReply(NamedTuple):
    """What one of Slurm's commands printed, or why it failed."""

    output: str = ""
    problem: str | None = None  # in Slurm's own words

    @property
    def is_transient(self) -> bool:
        """Tell whether it failed in a way that is no verdict on the request."""
        return any(words.search(self.problem or "") for words in (_UNANSWERED, _NOT_NOW))

    @property
    def had_no_effect(self) -> bool:
        """Tell whether it failed, and Slurm surely did not act on it."""
        return bool(self.problem and not _UNANSWERED.search(self.problem))


def environment() -> dict[str, str]:
    """Return the part of the daemon's environment that Slurm's commands get."""
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}


def run(
    loop: Loop,
    argv: list[str],
    credentials: Credentials | None = None,
    stdin: bytes = b"",
    **variables: str,
) -> Steps[SlurmReply]:
    """Run a command to its end, and return its reply."""
    env = environment() | variables
    try:
        status, *printed = yield from helpers.run(loop, argv, _PATIENCE, env, stdin, credentials)
    except OSError as error:
        return SlurmReply(problem=f"{argv[0]}: {error.strerror}")
    output, complaints = (each.decode(errors="replace") for each in printed)
    return _reply(argv[0], status, output, complaints)


def _reply(command: str, status: int | None, output: str, complaints: str) -> SlurmReply:
    if status is None or status < 0:
        return SlurmReply(problem=f"{command} was killed before Slurm answered")
    # squeue lists nothing, and exits 0, for a user whom it fails to look up.
    if status == 0 and "Invalid user" not in complaints:
        return SlurmReply(output)
    lines = (_PREFIX.sub("", line).strip(" .") for line in complaints.splitlines())
    words = "; ".join(dict.fromkeys(filter(None, lines)))[:_LONGEST_MESSAGE]
    return SlurmReply(problem=f"{command}: {words or f'exit status {status}'}")
