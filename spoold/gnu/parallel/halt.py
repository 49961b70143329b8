"""--halt, and the exit status, which depends on it."""

import math
import re

from spoold.errors import WrongUsage
from spoold.fanout.pool_job import Outcome

_MOST_FAILURES = 101
_OLD_SPELLINGS = {
    "1": "soon,fail=1",
    "2": "now,fail=1",
    "-1": "soon,success=1",
    "-2": "now,success=1",
}


class Halt:
    """Counts the jobs that end, and says when the rule of --halt is met."""

    def __init__(self, text: str, is_silent: bool = False) -> None:
        self._is_silent = is_silent
        when, self._event, limit, percent = _rule(text)
        self.is_now = when == "now"
        self.is_share = bool(percent)
        self.failed = self.done = 0
        self._limit = int(limit)
        self._final_status: int | None = None

    @property
    def is_met(self) -> bool:
        return self._final_status is not None

    @property
    def status(self) -> int:
        """Return the exit status of the whole run."""
        if self._final_status is not None:
            return self._final_status
        return self._failure_status(self.done)

    def count(self, outcome: Outcome, total: int) -> str | None:
        """Count a job. If the rule is about such jobs, return the word for what it did."""
        self.done += 1
        self.failed += outcome.failed
        if self._event == "done":
            word, score = "finished", self.done
        elif self._event == "fail" and outcome.failed:
            word, score = "failed", self.failed
        elif self._event == "success" and not outcome.failed:
            word, score = "succeeded", self.done - self.failed
        else:
            return None
        limit = total * self._limit / 100 if self.is_share else self._limit
        if score >= limit and not self.is_met:
            if word == "succeeded":
                self._final_status = 0
            elif limit == 1:
                self._final_status = _exit_status(outcome)
            else:
                self._final_status = self._failure_status(total)
        return None if self._is_silent else word

    def _failure_status(self, total: int) -> int:
        if self.is_share:
            return math.ceil(self.failed / max(total, 1) * 100)
        return min(self.failed, _MOST_FAILURES)


def _exit_status(outcome: Outcome) -> int:
    if outcome.timed_out:
        return 255
    return 128 + outcome.signal if outcome.signal else outcome.exit_code or 0


def _rule(text: str) -> tuple[str, ...]:
    """Return when to stop, the event to count, its limit, and % if that is a percentage."""
    if text in ("never", "0"):
        return "never", "", "0", ""
    spelt = re.sub(r"^\d+%$", r"soon,fail=\g<0>", _OLD_SPELLINGS.get(text, text))
    if rule := re.fullmatch(r"(now|soon),(fail|success|done)[=,](\d{1,18})(%?)", spelt):
        return rule.groups()
    raise WrongUsage(
        f'--halt takes never, or a rule such as now,fail=1 or soon,done=20%, not "{text}".'
    )
