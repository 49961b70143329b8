"""How a run is going, and its summary."""

import time
from collections import Counter

from spoold.model.task import State
from spoold.reporting.text import count, duration, printable


class Tally:
    """Counts the tasks that have ended, and keeps a remark on each that did not succeed."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._states: Counter[State] = Counter()
        self._remarks: list[str] = []
        self._began = time.monotonic()

    @property
    def all_succeeded(self) -> bool:
        return self._states[State.SUCCEEDED] == self.total

    def progress(self) -> tuple[int, int]:
        return self._states.total(), self._states[State.FAILED] + self._states[State.TIMED_OUT]

    def add(self, state: State, what: str, reason: str | None, tasks: int = 1) -> None:
        self._states[state] += tasks
        if reason:
            self._remarks.append(f"  {state}: {printable(f'{what}: {reason}')}\n")

    def summary(self) -> str:
        parts = [f"{self._states[state]:,} {state}" for state in State if self._states[state]]
        if unstarted := self.total - self._states.total():
            parts.append(f"{unstarted:,} not run")
        elapsed = duration(time.monotonic() - self._began)
        heading = f"spoold: {count(self.total, 'task')} in {elapsed}: {', '.join(parts)}\n"
        return heading + "".join(self._remarks)
