"""The queues as they stand: the config, what commands have overridden, and the host's load."""

import os

from spoold import text
from spoold.config.file import Config, Queue
from spoold.errors import Refusal
from spoold.model.schedule import closed_gate
from spoold.store import overrides
from spoold.store.database import Database
from spoold.store.history import History
from spoold.store.overrides import Override

_NONE = Override()


class Queues:
    def __init__(self, db: Database, config: Config) -> None:
        self.config = config
        self.stopping = False
        self._db = db
        self._overrides = overrides.load(db)

    def named(self, name: str) -> Queue:
        if queue := self.config.queues.get(name):
            return queue
        raise Refusal(f'there is no queue "{name}". {text.suggestion(name, self.config.queues)}')

    def require_known(self, name: str | None, history: History) -> None:
        """For a filter, which may also name a queue that has left the config and has tasks."""
        if name and name not in history.tallies():
            self.named(name)

    def slots(self, queue: Queue) -> int:
        return self._overrides.get(queue.name, _NONE).slots_given(queue.slots)

    def is_paused(self, name: str) -> bool:
        return self._overrides.get(name, _NONE).paused

    def obstacle(self, name: str) -> str | None:
        """Why nothing starts in this queue, however many slots are free."""
        queue = self.config.queues.get(name)
        if not queue:
            return f'queue "{name}" is no longer in the config'
        if self.stopping:
            return "the daemon is stopping"
        if self.is_paused(name):
            return f'queue "{name}" is paused'
        if queue.max_load is None and queue.min_free_memory is None:
            return None
        return closed_gate(
            os.getloadavg()[0], queue.max_load, _free_memory(), queue.min_free_memory
        )

    def pause(self, names: list[str], paused: bool) -> None:
        self._save(
            {name: self._overrides.get(name, _NONE)._replace(paused=paused) for name in names}
        )

    def resize(self, queue: Queue, slots: int) -> None:
        self._save({queue.name: Override(self.is_paused(queue.name), slots, queue.slots)})

    def drop_outdated(self) -> None:
        """Or a number from `slots` would come back when the config changes back."""
        self._save(
            {
                name: Override(override.paused)
                for name, override in self._overrides.items()
                if (queue := self.config.queues.get(name))
                and override.configured not in (None, queue.slots)
            }
        )

    def _save(self, changes: dict[str, Override]) -> None:
        with self._db.transaction():
            for name, override in changes.items():
                overrides.save(self._db, name, override)
        self._overrides.update(changes)


def _free_memory() -> int:
    with open("/proc/meminfo", "rb") as file:
        return int(file.read().partition(b"MemAvailable:")[2].split(None, 1)[0]) * 1024
