"""This process's children: starting them, reaping them, and keeping track of their orphans."""

import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, nullcontext, suppress
from functools import cache
from typing import NamedTuple

from spoold.config import environment
from spoold.fanout.pool import Pool
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.process.tree import Process
from spoold.system import kernel, procfs
from spoold.system.kernel import Vector, vector


class Spawn(NamedTuple):
    command: Sequence[bytes]
    variables: Mapping[str, str]
    keeps_stdin: bool = False
    cwd: str | None = None
    fallback: Sequence[bytes] = ()  # what to run if the command cannot start
    stdin: int | None = None  # a descriptor to read in place of /dev/null; the caller closes it


class Reaper:
    """Is the parent of a pool's jobs, and the subreaper of all that they start."""

    def __init__(self, pool: Pool, grace: float = 10) -> None:
        """When the pool is aborted, KILL follows TERM after `grace` seconds."""
        self.pool = pool
        self.grace = grace
        self.environment = environment.original()  # it may be changed until the first spawn
        self._without = cache(self._environment_without)
        self._children: dict[int, Callable[[int], None]] = {}
        self._pid = os.getpid()
        self._session = os.getsid(0)
        self._founded = procfs.ticks()
        self._null = os.open(os.devnull, os.O_RDWR)
        # Ctrl-C kills a script at once, and its background jobs would slip away to init.
        kernel.adopt_orphans()
        pool.loop.on_signal(signal.SIGCHLD, self._reap)
        pool.end_all = self._end_all

    def spawn(self, launch: Spawn, outputs: Mapping[int, int]) -> int:
        """Start a child, and return its pid. `outputs` says what to put at stdout and stderr."""
        env = self._without(*launch.variables)
        if launch.variables:
            more = [os.fsencode(f"{name}={value}") for name, value in launch.variables.items()]
            env = vector(more, after=env)
        stdin = self._null if launch.stdin is None else launch.stdin
        descriptors = outputs if launch.keeps_stdin else {0: stdin, **outputs}
        with chdir(launch.cwd) if launch.cwd else nullcontext():
            return _spawn(launch.command, launch.fallback, env, descriptors)

    def watch(self, pid: int, exited: Callable[[int], None]) -> None:
        """Have `exited` called with a child's wait status."""
        self._children[pid] = exited

    def discard(self, pipe: int) -> None:
        """Leave a reader on a pipe that outlives its job, or its writer would die of SIGPIPE."""
        os.set_blocking(pipe, True)
        inherited = [int(fd) for fd in os.listdir("/proc/self/fd") if int(fd) > 2]
        descriptors = {0: pipe} | dict.fromkeys([1, 2, *inherited], self._null)  # one may be a lock
        with suppress(OSError):
            kernel.spawn(b"/bin/cat", vector([b"cat"]), vector([]), descriptors, new_session=True)

    def descendants(self) -> list[Process]:
        return tree.descendants(self._pid)

    def is_orphan(self, process: Process) -> bool:
        return process.parent == self._pid and process.pid not in self._children

    def _environment_without(self, *names: str) -> Vector:
        """Return what all jobs have in common. It is made once, and not for each."""
        own = {*map(os.fsencode, names)}
        return vector([b"=".join(each) for each in self.environment.items() if each[0] not in own])

    def _end_all(self) -> Ending:
        return Ending(self.pool.loop, self.descendants, self._is_ours, self.grace)

    def _is_ours(self, process: Process) -> bool:
        """Leave out a daemon in its own session, and a `<(...)` that we had before we began."""
        is_attached = process.session == self._session and process.started >= self._founded
        return process.pid in self._children or (self.is_orphan(process) and is_attached)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if exited := self._children.pop(pid, None):
                exited(status)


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
