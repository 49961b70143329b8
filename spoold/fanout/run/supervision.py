"""The processes that `spoold run` forks, so that each attempt has a subreaper to itself.

Like a runner, each takes one attempt after another, until one leaves a server behind. An order is a
packet of three descriptors: a memory file with the launch and its payload, stdout and stderr.
"""

import gc
import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from spoold.fanout.reaper import Reaper
from spoold.model.launch import Launch, Result
from spoold.process import work
from spoold.process.spawn import CannotStart
from spoold.process.supervisor import TreeSupervisor
from spoold.system import kernel
from spoold.system.loop import Loop

# These reach the whole process group. They stay blocked here, since `run` itself ends the tree.
_LEFT_TO_RUN = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

Answer = Result | OSError  # an OSError is a shortage, which kept the attempt from starting


class Supervision:
    """Stands, in `run` itself, for one such process. It joins `idle` whenever it is free."""

    def __init__(self, reaper: Reaper, idle: list["Supervision"]) -> None:
        self._loop = reaper.pool.loop
        self._idle = idle
        self._directory = f"{tempfile.gettempdir()}/spoold-{os.urandom(6).hex()}"
        self._file: str | None = None
        self._answered: Callable[[Answer], None] | None = None
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_RUN)
        try:
            self.pid = os.fork()
            if not self.pid:
                _serve(theirs, work.Work(self._directory))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()
        self._loop.watch(self._socket.fileno(), self._hear)

    def begin(
        self,
        launch: Launch,
        payload: bytes,
        outputs: dict[int, int],
        answered: Callable[[Answer], None],
    ) -> None:
        self._file, self._answered = launch.file, answered
        with open(kernel.memfd_create("launch"), "wb", buffering=0) as order:
            pickle.dump((launch, payload), order)
            socket.send_fds(self._socket, [b"."], [order.fileno(), outputs[1], outputs[2]])

    def close(self) -> str | None:
        """Have the process exit. Remove its directory, or return it if a script has saved there."""
        if self._socket.fileno() >= 0:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
            with suppress(ChildProcessError):  # so that `time` counts what its tasks have used
                os.waitpid(self.pid, 0)
        if self in self._idle:
            self._idle.remove(self)
        place = work.Work(self._directory, self._file)
        if place.has_savings():
            return place.path
        place.remove()
        return None

    def _hear(self) -> None:
        try:
            packet = self._socket.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            packet = b""
        lost = Result("lost", "its supervisor was killed"), True
        answer, is_last = pickle.loads(packet) if packet else lost
        if not is_last:
            self._idle.append(self)
        elif (place := self.close()) and isinstance(answer, Result):
            answer = work.noted(answer, place)
        answered, self._answered = self._answered, None
        if answered:
            answered(answer)


def _serve(run: socket.socket, place: work.Work) -> NoReturn:
    try:
        gc.freeze()  # or an object of the parent's could close a number that we have used again
        signal.set_wakeup_fd(-1)
        _close_all_but(run.fileno())
        kernel.adopt_orphans()
        loop, is_last = Loop(), False
        while not is_last:
            _, fds, _, _ = socket.recv_fds(run, 1, 3)
            if not fds:
                break
            answer, is_last = _supervise(loop, place, *fds)
            run.send(pickle.dumps((answer, is_last)))
    except ConnectionError:
        pass  # `run` was killed
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _close_all_but(kept: int) -> None:
    """Close the pipes, locks and sockets of `run`. What its caller passed on, the task gets too."""
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - {kept}:
        with suppress(OSError):  # one is the listing's own
            if not os.get_inheritable(fd):
                os.close(fd)


def _supervise(loop: Loop, place: work.Work, order: int, *outputs: int) -> tuple[Answer, bool]:
    """See one attempt through. Return its answer, and whether this process must now exit."""
    for fd in order, *outputs:
        os.set_inheritable(fd, False)
    with open(order, "rb") as file:
        file.seek(0)
        launch, payload = pickle.load(file)
    results: list[Result] = []
    supervisor = TreeSupervisor(loop, launch, results.append)
    loop.on_signal(signal.SIGCHLD, supervisor.look)
    try:
        supervisor.start(payload, place, (outputs[0], outputs[1]), new_session=False)
    except (CannotStart, OSError) as error:
        place.remove()
        return error if isinstance(error, OSError) else Result("error", str(error)), True
    finally:
        for fd in outputs:
            os.close(fd)
    if signal.SIGTERM in signal.sigpending():  # it came too early to reach the task
        supervisor.end("stop")
    while not results:
        loop.turn()
    if supervisor.left_processes or place.has_savings() or signal.SIGTERM in signal.sigpending():
        return results[0], True
    place.clear()
    return results[0], False
