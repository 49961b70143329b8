"""A job that is a child process."""

import os
from collections.abc import Callable
from itertools import count

from spoold.fanout.capture import Capture
from spoold.fanout.pool_job import Outcome, PoolJob
from spoold.fanout.reaper import Reaper
from spoold.process.ending import Ending
from spoold.process.tree import Process
from spoold.system import procfs
from spoold.system.loop import Timer

# All jobs share one subreaper, so only an orphan's environment says which of them it came from.
_MARK = "SPOOLD_JOB"
_marks = count(1)

_AFTER_SHORTAGE = 0.25
_CANNOT_RUN, _NOT_FOUND = 126, 127

Starter = Callable[[dict[int, int]], int]  # from the descriptors for stdout and stderr to a pid


class Child(PoolJob):
    """Starts a process in its slot, ends its tree on a timeout or a cancel, and frees the slot.

    `pid` is set only while the process runs. `ended` is called once for each `start`, even if the
    process could not be started. A front end subclasses this, and the pool calls it.
    """

    timeout = 0.0
    kill_after = 10.0
    capture: Capture | None = None  # without one, it writes to our own stdout and stderr
    error: OSError | None = None  # why it could not start
    _starter: Starter

    def __init__(self, reaper: Reaper) -> None:
        self.reaper = reaper
        self.pool = reaper.pool
        self._mark = ""
        self._exit: Outcome | OSError | None = None
        self._timer: Timer | None = None
        self._ending: Ending | None = None
        self._timed_out = False

    def prepare(self, variables: dict[str, str]) -> Starter:
        """Return what starts the process, and sees to it that `exited` is called at its end.

        After a shortage of processes, what is returned is called again.
        """
        raise NotImplementedError

    def ended(self, outcome: Outcome) -> None:
        """Act on the end of the job, whose slot has been given back."""
        raise NotImplementedError

    def exited(self, how: Outcome | OSError) -> None:
        """Take note of the end of the process. An OSError means that it never started after all."""
        self._exit = how
        self.pid = 0
        self._finish_if_over()

    def start(self, variables: dict[str, str]) -> None:
        self._timed_out = False  # it may be a retry
        is_borrowed = bool(variables)  # and so the job can be cancelled
        if self.timeout or is_borrowed:
            self._mark = f"{os.getpid()}.{next(_marks)}"
            variables = {**variables, _MARK: self._mark}
        self._starter = self.prepare(variables)
        self._try_to_start()

    def cancel(self) -> None:
        """End its tree: TERM, and KILL after `kill_after`."""
        if self.pid and not self._ending:
            everything = self.reaper.descendants
            self._ending = Ending(
                self.pool.loop, everything, self._owns, self.kill_after, self._finish_if_over
            )

    def _try_to_start(self) -> None:
        self.error = self._exit = self._ending = None
        if self.pool.is_aborted or self.is_cancelled:
            self._finish(Outcome(_CANNOT_RUN))
            return
        outputs = self.capture.open() if self.capture else {}
        try:
            self.pid = self._starter(outputs)
        except OSError as error:
            self.error = error
        for fd in outputs.values():
            os.close(fd)
        if self.error:
            self._failed_to_start()
        elif self.timeout:
            self._timer = self.pool.loop.call_later(self.timeout, self._time_out)

    def _failed_to_start(self) -> None:
        others = sum(1 for job in self.pool.running if job.pid)
        if isinstance(self.error, BlockingIOError) and others:
            # This is the limit on processes, and one of our own children will make room.
            self.pool.jobs = min(self.pool.jobs, others)
            if self.capture:
                self.capture.close()
            self.pool.loop.call_later(_AFTER_SHORTAGE, self._try_to_start)
        else:
            is_missing = isinstance(self.error, FileNotFoundError)
            self._finish(Outcome(_NOT_FOUND if is_missing else _CANNOT_RUN))

    def _time_out(self) -> None:
        self._timed_out = not self._ending
        self.cancel()

    def _finish_if_over(self) -> None:
        """Finish once the process has exited, and any ending of its tree is over."""
        if self._exit is None or (self._ending and not self._ending.is_over):
            return
        how, self._exit = self._exit, None
        if isinstance(how, OSError):
            self.error = how
            self._failed_to_start()
        else:
            self._finish(how._replace(timed_out=True) if self._timed_out else how)

    def _owns(self, process: Process) -> bool:
        if process.pid == self.pid:
            return True
        mark = f"{_MARK}={self._mark}".encode()
        return self.reaper.is_orphan(process) and mark in procfs.environment(process.pid)

    def _finish(self, outcome: Outcome) -> None:
        if self._timer:
            self._timer.cancel()
        del self._starter  # it refers to this job, which would stay in memory until a collection
        self.pool.release(self, outcome)
        if self.capture:
            self.capture.close()
        self.ended(outcome)
