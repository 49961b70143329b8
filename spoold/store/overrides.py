"""What `pause` and `slots` have set."""

from typing import NamedTuple

from spoold.store.database import Database


class Override(NamedTuple):
    paused_until: float = 0  # infinity, for a pause that only `resume` ends
    slots: int | None = None
    configured: int | None = None  # the config's value when `slots` was set

    def slots_given(self, configured: int) -> int:
        return self.slots if self.slots and self.configured == configured else configured


def load(db: Database) -> dict[str, Override]:
    return {queue: Override(*rest) for queue, *rest in db.rows("SELECT * FROM overrides")}


def save(db: Database, queue: str, override: Override) -> None:
    db.run("INSERT OR REPLACE INTO overrides VALUES (?, ?, ?, ?)", queue, *override)
