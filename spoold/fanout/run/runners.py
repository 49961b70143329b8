"""The runners that `spoold run` forks, so that each attempt has a subreaper to itself.

They take the same orders as the daemon's runners, but keep no record and store no output. The pipes
for an attempt's stdout and stderr reach them over a second socket, just before its order.
"""

import gc
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from spoold.fanout.pool import SIGNALS
from spoold.model.launch import Launch, Result
from spoold.process import work
from spoold.process.supervisor import TreeSupervisor
from spoold.runner.base import BaseRunner
from spoold.system import kernel
from spoold.system.channel import Channel, Head
from spoold.system.loop import Loop


class RunnerHandle:
    """Stands, in `run` itself, for one runner. It is in `idle` whenever it can take an attempt."""

    def __init__(self, loop: Loop, idle: list["RunnerHandle"]) -> None:
        self._idle = idle
        self._directory = f"{tempfile.gettempdir()}/spoold-{os.urandom(6).hex()}"
        self._file: str | None = None
        self._ended: Callable[[Result], None] | None = None
        orders, their_orders = socket.socketpair()
        self._pipes, their_pipes = socket.socketpair()
        # These reach the whole process group. The runner blocks them, since `run` ends the tree.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            self.pid = os.fork()
            if not self.pid:
                _be_runner(self._directory, their_orders, their_pipes)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            their_orders.close()
            their_pipes.close()
        self._channel = Channel(loop, orders, self._received, self._lost)

    def begin(
        self,
        launch: Launch,
        payload: bytes,
        outputs: dict[int, int],
        ended: Callable[[Result], None],
    ) -> None:
        self._file, self._ended = launch.file, ended
        socket.send_fds(self._pipes, [b"."], [outputs[1], outputs[2]])
        self._channel.send({"run": launch._asdict()}, payload)

    def close(self) -> str | None:
        """Have the runner exit. Remove its directory, or return it if a script has saved there."""
        if self._pipes.fileno() >= 0:
            self._pipes.close()
            self._channel.close()
            with suppress(ChildProcessError):  # so that `time` counts what its tasks have used
                os.waitpid(self.pid, 0)
        if self in self._idle:
            self._idle.remove(self)
        place = work.Work(self._directory, self._file)
        if place.has_savings():
            return place.path
        place.remove()
        return None

    def _received(self, answer: Head, _: bytes) -> None:
        self._finish(Result(**answer["result"]), answer["last"])

    def _lost(self) -> None:
        self._finish(Result("lost", "its runner was killed"), is_last=True)

    def _finish(self, result: Result, is_last: bool) -> None:
        if not is_last:
            self._idle.append(self)
        elif place := self.close():
            result = work.noted(result, place)
        ended, self._ended = self._ended, None
        if ended:
            ended(result)


class _Runner(BaseRunner):
    """Starts each attempt in the caller's session. It exits once one leaves something behind."""

    def serve(self, orders: socket.socket, pipes: socket.socket) -> None:
        self._pipes = pipes
        self._connect(orders)
        self._take_orders()

    def _start(self, attempt: TreeSupervisor, payload: bytes) -> None:
        _, (stdout, stderr), _, _ = socket.recv_fds(self._pipes, 1, 2)
        try:
            os.set_inheritable(stdout, False)
            os.set_inheritable(stderr, False)
            attempt.start(payload, self._work, (stdout, stderr), new_session=False)
        finally:
            os.close(stdout)
            os.close(stderr)
        if signal.SIGTERM in signal.sigpending():  # it came too early to reach the task
            attempt.end("stop")

    def _report(self, result: Result, left_processes: bool) -> None:
        is_stopped = signal.SIGTERM in signal.sigpending()
        has_run = result.duration is not None
        if left_processes or is_stopped or not has_run or self._work.has_savings():
            self._leaving = True
        self._send(result._asdict())
        if not self._leaving:
            self._work.clear()


def _be_runner(directory: str, orders: socket.socket, pipes: socket.socket) -> NoReturn:
    try:
        gc.freeze()  # or an object of the parent's could close a number that we have used again
        signal.set_wakeup_fd(-1)
        _close_all_but({orders.fileno(), pipes.fileno()})
        kernel.adopt_orphans()
        _Runner(directory).serve(orders, pipes)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _close_all_but(kept: set[int]) -> None:
    """Close the pipes, locks and sockets of `run`. What its caller passed on, the task gets too."""
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - kept:
        with suppress(OSError):  # one is the listing's own
            if not os.get_inheritable(fd):
                os.close(fd)
