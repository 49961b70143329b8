"""What is wrong with the daemon just now."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from spoold.reporting import journal


class Alarm(NamedTuple):
    """A trouble that somebody must be alerted to."""

    subject: str
    message: str
    queue: str  # whoever hears of its failures hears of this
    job: str | None  # its table outranks the queue's
    state: str  # one word for a hook's SPOOLD_STATE
    task: journal.Subject | None = None  # if it is about one


class Health:
    """The current troubles, by subject. Each is logged when it begins and when it ends."""

    def __init__(self) -> None:
        # It gets an alarm with its subject when that begins, and the subject alone when it ends.
        self.listener: Callable[[str, Alarm | None], None] = lambda *_: None
        self._current: dict[str, str] = {}
        self._expiry: dict[str, float] = {}
        self._alarming: set[str] = set()

    def report(
        self,
        subject: str,
        message: str,
        lasting: float | None = None,
        *,
        queue: str | None = None,
        job: str | None = None,
        state: str = "trouble",
        task: journal.Subject | None = None,
    ) -> None:
        """Note a trouble. With `lasting`, it is over once it goes unreported for that long.

        With `queue`, whoever hears of that queue's failures is alerted. That happens once while
        the trouble lasts, however its message changes and however often the daemon is restarted.
        """
        if lasting:
            self._expiry[subject] = time.monotonic() + lasting
        if self._current.get(subject) != message:
            self._current[subject] = message
            journal.error(f"{subject}: {message}", task)
        if queue is not None and subject not in self._alarming:
            self._alarming.add(subject)
            self.listener(subject, Alarm(subject, message, queue, job, state, task))

    def clear(self, subject: str) -> None:
        if self._current.pop(subject, None):
            journal.info(f"{subject}: in order again")
        if subject in self._alarming:
            self._alarming.remove(subject)
            self.listener(subject, None)

    def expire(self) -> None:
        for subject in [s for s, end in self._expiry.items() if end < time.monotonic()]:
            del self._expiry[subject]
            self.clear(subject)

    def is_alarming(self, subject: str) -> bool:
        return subject in self._alarming

    def troubles(self, subjects: Iterable[str] = ()) -> list[str]:
        """Return the current troubles with these subjects, or else all."""
        current = self._current
        return [f"{each}: {current[each]}" for each in subjects or current if each in current]
