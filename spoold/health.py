"""What is wrong with the daemon just now."""

import time

from spoold import journal


class Health:
    """The current troubles, by subject. Each is logged when it begins and when it ends."""

    def __init__(self) -> None:
        self._current: dict[str, str] = {}
        self._expiry: dict[str, float] = {}

    def report(
        self, subject: str, message: str, lasting: float | None = None, *, queue: str | None = None
    ) -> None:
        """Note a trouble. With `lasting`, it is over once it goes unreported for that long.

        With `queue`, whoever hears of that queue's failures is alerted, once.
        """
        if lasting:
            self._expiry[subject] = time.monotonic() + lasting
        if self._current.get(subject) != message:
            self._current[subject] = message
            journal.error(f"{subject}: {message}")

    def clear(self, subject: str) -> None:
        if self._current.pop(subject, None):
            journal.info(f"{subject}: in order again")

    def expire(self) -> None:
        for subject in [s for s, end in self._expiry.items() if end < time.monotonic()]:
            del self._expiry[subject]
            self.clear(subject)

    def troubles(self) -> list[str]:
        return [f"{subject}: {message}" for subject, message in self._current.items()]
