"""The process that `spoold run` forks for each attempt, to be the subreaper of that one alone."""

import gc
import json
import os
import signal
import sys
import tempfile
from contextlib import suppress
from typing import NoReturn

from spoold.loop import Loop
from spoold.model.launch import Launch, Result
from spoold.process import kernel, work
from spoold.process.spawn import CannotStart
from spoold.process.supervisor import TreeSupervisor

# These reach the whole process group. They stay blocked here, since `run` itself ends the tree.
_LEFT_TO_RUN = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Supervision:
    """Stands, in `run` itself, for one such process."""

    def __init__(self, launch: Launch, payload: bytes, outputs: tuple[int, int]) -> None:
        """Fork the process."""
        self._work = work.Work(f"{tempfile.gettempdir()}/spoold-{os.urandom(6).hex()}", launch.file)
        self._report = kernel.memfd_create("result")
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _LEFT_TO_RUN)
        try:
            self.pid = os.fork()
            if not self.pid:
                self._in_child(launch, payload, outputs)
        except OSError:
            os.close(self._report)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def conclude(self) -> Result:
        """Clean up after the process has exited, and return the result or raise a shortage."""
        with open(self._report, "rb") as file:
            report = json.loads(file.read() or b"null")
        has_savings = self._work.has_savings()
        if not has_savings:
            self._work.remove()
        if isinstance(report, int):
            raise OSError(report, os.strerror(report))
        result = Result(**report) if report else Result("lost", "its supervisor was killed")
        return work.noted(result, self._work.path) if has_savings else result

    def _in_child(self, launch: Launch, payload: bytes, outputs: tuple[int, int]) -> NoReturn:
        try:
            gc.disable()  # or an object of the parent's could close a number that we have reused
            _close_all_but({self._report, *outputs})
            report: object
            try:
                report = _supervise(launch, payload, outputs, self._work)._asdict()
            except OSError as error:
                report = error.errno
            os.pwrite(self._report, json.dumps(report).encode(), 0)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)


def _close_all_but(kept: set[int]) -> None:
    """Close the pipes, locks and sockets of `run`. What its caller passed on, the task gets too."""
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - kept:
        with suppress(OSError):  # one is the listing's own
            if not os.get_inheritable(fd):
                os.close(fd)


def _supervise(
    launch: Launch, payload: bytes, outputs: tuple[int, int], place: work.Work
) -> Result:
    kernel.adopt_orphans()
    loop, results = Loop(), list[Result]()
    supervisor = TreeSupervisor(loop, launch, results.append)
    loop.on_signal(signal.SIGCHLD, supervisor.look)
    try:
        supervisor.start(payload, place, outputs, new_session=False)
    except CannotStart as error:
        return Result("error", str(error))
    if signal.SIGTERM in signal.sigpending():  # it came too early to reach the task
        supervisor.end("stop")
    for fd in outputs:
        os.close(fd)
    while not results:
        loop.turn()
    return results[0]
