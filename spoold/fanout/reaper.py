"""This process's children: reaping them, and keeping track of their orphans."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from spoold.fanout.pool import Pool
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.process.tree import Process
from spoold.system import kernel, procfs
from spoold.system.kernel import vector


class Reaper:
    """Is the parent of a pool's jobs, and the subreaper of all that they start.

    A process has at most one, since it reaps every child. When the pool is aborted, it finds the
    processes that are to be ended.
    """

    def __init__(self, pool: Pool, grace: float) -> None:
        """When the pool is aborted, KILL follows TERM after `grace` seconds."""
        self.pool = pool
        self._grace = grace
        self._children: dict[int, Callable[[int], None]] = {}
        self._pid = os.getpid()
        self._session = os.getsid(0)
        self._started = procfs.ticks()
        self._null = os.open(os.devnull, os.O_RDWR)
        # Ctrl-C kills a script at once, and its background jobs would slip away to init.
        kernel.adopt_orphans()
        pool.loop.on_signal(signal.SIGCHLD, self._reap)
        pool.end_all = self._end_all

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

    def _end_all(self) -> Ending:
        return Ending(self.pool.loop, self.descendants, self._is_ours, self._grace)

    def _is_ours(self, process: Process) -> bool:
        """Leave out a daemon in its own session, and a `<(...)` that we had before we began."""
        is_attached = process.session == self._session and process.started >= self._started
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
