"""Running Slurm's commands as children that the loop watches."""

import os
import re
import subprocess
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import IO, NamedTuple, TypeVar

from spoold.loop import Loop
from spoold.model.launch import Credentials

T = TypeVar("T")

# A part of a coroutine that has a value: `value = yield from steps`.
Steps = Generator[Callable[[], object] | None, None, T]


_PATIENCE = 180.0  # sbatch itself tries a full controller for two minutes
_LONGEST_MESSAGE = 500
# Any other SLURM_, SBATCH_ or SQUEUE_ variable would change a request or filter an answer.
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# Slurm's commands exit 1 whatever went wrong, so only their words tell what will pass.
_PASSING = re.compile(
    "timed out|unable to contact|zero bytes|connection (refused|reset|failure)|standby mode"
    "|(send|receive) failure|not connected|authentication (error|credential)|temporarily "
    "|try again|MaxSubmitJob|too many open files|cannot allocate memory|was killed",
    re.IGNORECASE,
)
_ASIDE = re.compile(r"^(\w+: )?(error: )?")


class Answer(NamedTuple):
    output: str = ""
    problem: str | None = None  # in Slurm's own words

    @property
    def may_pass(self) -> bool:
        """Whether it failed in a way that is no verdict on the request."""
        return bool(self.problem and _PASSING.search(self.problem))

    @property
    def is_refusal(self) -> bool:
        return bool(self.problem) and not self.may_pass


def run(
    loop: Loop,
    argv: list[str],
    credentials: Credentials | None = None,
    stdin: bytes = b"",
    **variables: str,
) -> Steps[Answer]:
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | variables
    uid, gid, groups = credentials or (None, None, None)
    with ExitStack() as stack:
        try:
            # Files and not pipes: it needs no attention from us, and may outlive us.
            files = [stack.enter_context(open(os.memfd_create(argv[0]), "w+b")) for _ in range(3)]
            os.pwrite(files[0].fileno(), stdin, 0)
            process = subprocess.Popen(
                argv,
                stdin=files[0],
                stdout=files[1],
                stderr=files[2],
                cwd="/",
                env=env,
                user=uid,
                group=gid,
                extra_groups=groups,
                start_new_session=True,  # out of reach of Ctrl-C
            )
            pidfd = os.pidfd_open(process.pid)
        except OSError as error:
            return Answer(problem=f"{argv[0]}: {error.strerror}")
        stack.callback(os.close, pidfd)
        loop.watch(pidfd, process.poll)
        stack.callback(loop.unwatch, pidfd)
        stack.callback(loop.call_later(_PATIENCE, process.kill).cancel)
        yield lambda: process.returncode is not None
        return _answer(argv[0], process.returncode, _text(files[1]), _text(files[2]))


def pause(loop: Loop, seconds: float, unless: Callable[[], object] = bool) -> Steps[None]:
    rung: list[bool] = []
    timer = loop.call_later(seconds, lambda: rung.append(True))
    yield lambda: rung or unless()
    timer.cancel()


def _answer(command: str, status: int, output: str, complaints: str) -> Answer:
    if status < 0:
        return Answer(problem=f"{command} was killed before Slurm answered")
    # squeue lists nothing, and exits 0, for a user whom it fails to look up.
    if status == 0 and "Invalid user" not in complaints:
        return Answer(output)
    lines = (_ASIDE.sub("", line).strip(" .") for line in complaints.splitlines())
    words = "; ".join(dict.fromkeys(filter(None, lines)))[:_LONGEST_MESSAGE]
    return Answer(problem=f"{command}: {words or f'exit status {status}'}")


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
