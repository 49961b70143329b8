"""A job that is one command, started directly as a child of this process."""

import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import chdir, nullcontext
from functools import cache, partial
from typing import NamedTuple

from spoold.config import environment
from spoold.fanout.child import Child, Starter
from spoold.fanout.pool import Pool
from spoold.fanout.pool_job import Outcome
from spoold.fanout.reaper import Reaper
from spoold.process.watcher import exit_of
from spoold.system import kernel
from spoold.system.kernel import Vector, vector


class Spawn(NamedTuple):
    command: Sequence[bytes]
    variables: Mapping[str, str]
    cwd: str | None = None
    fallback: Sequence[bytes] = ()  # what to run if the command cannot start
    stdin: int | None = None  # a descriptor to read in place of /dev/null; the caller closes it


class Spawner(Reaper):
    """A reaper that starts the children too, all from one environment."""

    def __init__(self, pool: Pool, grace: float) -> None:
        super().__init__(pool, grace)
        self.environment = environment.original()  # it may be changed until the first spawn
        self._without = cache(self._environment_without)

    def spawn(self, launch: Spawn, outputs: Mapping[int, int]) -> int:
        """Start a child, and return its pid. `outputs` says what to put at stdout and stderr."""
        env = self._without(*launch.variables)
        if launch.variables:
            more = [os.fsencode(f"{name}={value}") for name, value in launch.variables.items()]
            env = vector(more, after=env)
        stdin = self._null if launch.stdin is None else launch.stdin
        descriptors = {0: stdin, **outputs}
        with chdir(launch.cwd) if launch.cwd else nullcontext():
            return _spawn(launch.command, launch.fallback, env, descriptors)

    def _environment_without(self, *names: str) -> Vector:
        """Return what all jobs have in common. It is made once, and not for each."""
        own = set(map(os.fsencode, names))
        pairs = self.environment.items()
        return vector([name + b"=" + value for name, value in pairs if name not in own])


class Command(Child):
    """A subclass says what to `launch`."""

    reaper: Spawner

    def launch(self) -> Spawn:
        raise NotImplementedError

    def prepare(self, variables: dict[str, str]) -> Starter:
        launch = self.launch()
        if variables:
            launch = launch._replace(variables={**variables, **launch.variables})
        return partial(self._spawn, launch)

    def _spawn(self, launch: Spawn, outputs: dict[int, int]) -> int:
        pid = self.reaper.spawn(launch, outputs)
        self.reaper.watch(pid, lambda status: self.exited(Outcome(*exit_of(status))))
        return pid


def _spawn(
    command: Sequence[bytes],
    fallback: Sequence[bytes],
    env: Vector,
    descriptors: Mapping[int, int],
) -> int:
    try:
        return kernel.spawn(command[0], vector(command), env, descriptors)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which execvp would run
            fallback = fallback or [b"/bin/sh", b"-c", b'exec "$0" "$@"', *command]
        if not fallback:
            raise
    return _spawn(fallback, (), env, descriptors)
