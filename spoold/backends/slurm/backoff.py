"""Leaving a queue's tasks queued while Slurm refuses jobs for a reason that will pass."""

import time

_SHORTEST, _LONGEST = 1.0, 30.0


class Backoff:
    """Lets one task through now and then, at growing intervals, until Slurm takes a job again."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.refused_at = 0.0
        self._delay = 0.0
        self._next_try = 0.0

    def admit(self) -> None:
        """Raise an OSError with Slurm's words, unless a task may be submitted now."""
        if self.problem:
            if time.monotonic() < self._next_try:
                raise OSError(self.problem)
            self._next_try = time.monotonic() + self._delay

    def record(self, problem: str | None) -> None:
        """Note how a submission went."""
        self.problem = problem
        self._delay = min(max(2 * self._delay, _SHORTEST), _LONGEST) if problem else 0
        if problem:
            self.refused_at = time.monotonic()
            self._next_try = self.refused_at + self._delay
