"""A job that is a child process."""

import os
from functools import partial
from itertools import count

from spoold.fanout.capture import Capture
from spoold.fanout.family import Family, Spawn
from spoold.fanout.pool import Job, Outcome
from spoold.loop import Timer
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.process.tree import Process

# An orphan's environment is all that still says which job it came from.
_MARK = "SPOOLD_JOB"
_marks = count(1)

_FIRST_LOOK, _SLOWEST_LOOK = 0.01, 0.25
_CANNOT_RUN, _NOT_FOUND = 126, 127


class Child(Job):
    """A front end says what to `launch`, and what follows once it has `ended`."""

    timeout = 0.0
    kill_after = 10.0
    waits_for_background_jobs = False
    capture: Capture | None = None  # without one, it writes to our own stdout and stderr
    error: OSError | None = None  # why it could not start

    def __init__(self, family: Family) -> None:
        self.family = family
        self.pool = family.pool
        self._pid = self._began = 0
        self._mark = ""
        self._status: int | None = None
        self._timer: Timer | None = None
        self._ending: Ending | None = None

    def launch(self) -> Spawn:
        raise NotImplementedError

    def ended(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def start(self, variables: dict[str, str]) -> None:
        self.error = self._status = self._ending = None  # it may be a retry
        launch = self.launch()
        if self.timeout or self.waits_for_background_jobs:
            self._mark, self._began = f"{os.getpid()}.{next(_marks)}", tree.ticks()
            variables = {**variables, _MARK: self._mark}
        if variables:
            launch = launch._replace(variables={**variables, **launch.variables})
        self._spawn(launch)

    def _spawn(self, launch: Spawn) -> None:
        outputs = self.capture.open() if self.capture else {}
        try:
            self._pid = self.family.spawn(launch, outputs, self._exited)
        except OSError as error:
            self.error = error
        for fd in outputs.values():
            os.close(fd)
        if isinstance(self.error, BlockingIOError) and self.family.size:
            # The process limit. One of our own children will make room.
            self.pool.jobs = min(self.pool.jobs, self.family.size)
            self.pool.loop.call_later(_SLOWEST_LOOK, partial(self._spawn_again, launch))
        elif self.error:
            is_missing = isinstance(self.error, FileNotFoundError)
            self._finish(Outcome(_NOT_FOUND if is_missing else _CANNOT_RUN))
        elif self.timeout:
            self._timer = self.pool.loop.call_later(self.timeout, self._time_out)

    def _spawn_again(self, launch: Spawn) -> None:
        if self.pool.is_aborted:
            self._finish(Outcome(_CANNOT_RUN))
            return
        if self.capture:
            self.capture.close()
        self.error = None
        self._spawn(launch)

    def _exited(self, status: int) -> None:
        self._status = status
        self._look(_FIRST_LOOK)

    def _time_out(self) -> None:
        over = partial(self._look, _FIRST_LOOK)
        family = self.family
        self._ending = Ending(self.pool.loop, family.descendants, self._owns, self.kill_after, over)

    def _look(self, pause: float) -> None:
        if self._status is None or (self._ending and not self._ending.is_over):
            return
        if self._must_wait():
            self.pool.loop.call_later(pause, partial(self._look, min(2 * pause, _SLOWEST_LOOK)))
            return
        code, self._status = os.waitstatus_to_exitcode(self._status), None
        timed_out = self._ending is not None
        self._finish(
            Outcome(None, -code, timed_out) if code < 0 else Outcome(code, None, timed_out)
        )

    def _must_wait(self) -> bool:
        if not self.waits_for_background_jobs or self._ending or self.pool.is_aborted:
            return False
        jobs = self.family.background_jobs()
        # In the middle of an exec a process shows no environment at all.
        return any(self._has_mark(job, if_blank=job.started >= self._began) for job in jobs)

    def _owns(self, process: Process) -> bool:
        if process.pid == self._pid and self._status is None:
            return True
        return self.family.is_orphan(process) and self._has_mark(process, if_blank=False)

    def _has_mark(self, process: Process, if_blank: bool) -> bool:
        try:
            with open(f"/proc/{process.pid}/environ", "rb") as file:
                settings = file.read()
        except OSError:
            return False
        return f"{_MARK}={self._mark}".encode() in settings.split(b"\0") if settings else if_blank

    def _finish(self, outcome: Outcome) -> None:
        if self._timer:
            self._timer.cancel()
        self.pool.release(self, outcome)
        if self.capture:
            self.capture.close()
        self.ended(outcome)
