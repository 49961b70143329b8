"""Keeping spans of time at their length when the wall clock is set."""

import time

from spoold.store import clock, starts, tasks
from spoold.store.database import Database
from spoold.system.procfs import boot_id

_STEP = 1.0  # less than this is drift


class ClockWatch:
    """Notices a step of the wall clock by a change in the time of the boot."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._stored = db.cached(lambda: [clock.booted_at(db, boot_id())])

    def follow(self) -> None:
        """Move the stored delays and starts by as much as the clock has jumped. An `at` stays."""
        stored, booted_at = self._stored(), time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        if stored[0] is not None:
            if abs(step := booted_at - stored[0]) <= _STEP:
                return
            tasks.shift_delays(self._db, step)
            starts.shift(self._db, step)
        clock.save(self._db, boot_id(), booted_at)
        stored[0] = booted_at
