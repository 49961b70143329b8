"""This process's children: starting them, reaping them, and keeping track of their orphans."""

import errno
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, nullcontext, suppress
from typing import NamedTuple

from spoold.config import environment
from spoold.fanout.pool import Pool
from spoold.process import kernel, tree
from spoold.process.ending import Ending
from spoold.process.tree import Process


class Spawn(NamedTuple):
    command: Sequence[bytes]
    variables: Mapping[str, str]
    keeps_stdin: bool = False
    cwd: str | None = None
    fallback: Sequence[bytes] = ()  # what to run if the command cannot start
    stdin: int | None = None  # a descriptor to read in place of /dev/null; the caller closes it


class Family:
    def __init__(self, pool: Pool, grace: float = 10) -> None:
        """When the pool is aborted, KILL follows TERM after `grace` seconds."""
        self.pool = pool
        self.grace = grace
        self.environment = environment.original()
        self._children: dict[int, Callable[[int], None]] = {}
        self._pid = os.getpid()
        self._session = os.getsid(0)
        self._founded = tree.ticks()
        self._null = os.open(os.devnull, os.O_RDWR)
        # Ctrl-C kills a script at once, and its background jobs would slip away to init.
        kernel.adopt_orphans()
        pool.loop.on_signal(signal.SIGCHLD, self._reap)
        pool.end_all = self._end_all

    @property
    def size(self) -> int:
        return len(self._children)

    def spawn(
        self, launch: Spawn, outputs: Mapping[int, int], exited: Callable[[int], None]
    ) -> int:
        """`outputs` says what to put at stdout and stderr. `exited` gets the wait status."""
        env = self.environment
        if launch.variables:
            more = {os.fsencode(k): os.fsencode(v) for k, v in launch.variables.items()}
            env = env | more
        stdin = self._null if launch.stdin is None else launch.stdin
        descriptors = outputs if launch.keeps_stdin else {0: stdin, **outputs}
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in descriptors.items()]
        with chdir(launch.cwd) if launch.cwd else nullcontext():
            pid = _spawn(launch.command, launch.fallback, env, actions)
        self._children[pid] = exited
        return pid

    def discard(self, pipe: int) -> None:
        """Leave a reader on a pipe that outlives its job, or its writer would die of SIGPIPE."""
        os.set_blocking(pipe, True)
        actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in [(pipe, 0), (self._null, 1), (1, 2)]]
        inherited = [int(fd) for fd in os.listdir("/proc/self/fd") if int(fd) > 2]
        closings = [(os.POSIX_SPAWN_CLOSE, fd) for fd in inherited]  # a lock may be among them
        with suppress(OSError):
            os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=actions + closings, setsid=True)

    def descendants(self) -> list[Process]:
        return tree.descendants(self._pid)

    def background_jobs(self) -> list[Process]:
        return [*filter(self.is_background_job, tree.children(self._pid))]

    def is_orphan(self, process: Process) -> bool:
        return process.parent == self._pid and process.pid not in self._children

    def is_background_job(self, process: Process) -> bool:
        """Not a daemon in its own session, nor a `<(...)` that we had before we began."""
        is_attached = process.session == self._session
        return self.is_orphan(process) and is_attached and process.started >= self._founded

    def _end_all(self) -> Ending:
        def is_root(process: Process) -> bool:
            return process.pid in self._children or self.is_background_job(process)

        return Ending(self.pool.loop, self.descendants, is_root, self.grace)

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
    env: dict[bytes, bytes],
    actions: list[tuple[int, int, int]],
) -> int:
    if not command[0]:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command[0])
    try:
        return os.posix_spawnp(
            command[0],
            list(command),
            env,
            file_actions=actions,
            setsigdef=kernel.IGNORED_BY_PYTHON,
            setsigmask=(),
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which execvp would run
            fallback = fallback or [b"/bin/sh", b"-c", b'exec "$0" "$@"', *command]
        if not fallback:
            raise
    return _spawn(fallback, (), env, actions)
