"""Waiting for files to stop arriving, for a drop whose `after` may name one that is yet to come."""

import time
from collections.abc import Iterable

from spoold.intake.settling import PendingFile, Settling

_QUIET, _LONGEST = 5.0, 60.0


class Arrivals:
    """Knows when each user's last file arrived, and which drops wait for which names.

    Finders note arrivals and takers postpone drops. A postponed drop also has a timer, so an entry
    here only wakes it sooner, and a stale one does no harm.
    """

    def __init__(self) -> None:
        self._last: dict[int, float] = {}  # by the user whom the drops run as
        self._awaited: dict[str, dict[PendingFile, Settling]] = {}  # by the name that they await
        self._expiry = 0.0  # by which all of those have been tried again

    def note(self, uid: int, files: list[PendingFile]) -> None:
        """Note that files have arrived, and wake the drops that wait for their names."""
        self._last[uid] = now = time.monotonic()
        if now > self._expiry:
            self._awaited.clear()
        for file in files:
            for waiter, settling in self._awaited.pop(file.name, {}).items():
                settling.wait([waiter], 0)

    def postpone(
        self, file: PendingFile, settling: Settling, uid: int, names: Iterable[str]
    ) -> bool:
        """Have a drop wait until one of these names arrives, or nothing more does.

        Return False if it has waited long enough.
        """
        last = self._last.get(uid, file.seen_at)
        due = min(max(last, file.seen_at) + _QUIET, file.seen_at + _LONGEST)
        if (left := due - time.monotonic()) <= 0:
            return False
        settling.wait([file], left)
        self._expiry = time.monotonic() + _QUIET
        for name in names:
            self._awaited.setdefault(name, {})[file] = settling
        return True
