"""The queues as they stand: the config, and what commands have overridden."""

from spoold.config.file import Config, Queue
from spoold.errors import Refusal
from spoold.model.task import HOOK_QUEUE
from spoold.reporting import text
from spoold.store import overrides
from spoold.store.database import Database
from spoold.store.overrides import Override

_NONE = Override()
# Its output is not counted in max_output_total, and so is kept short.
_HOOKS = Queue(HOOK_QUEUE, spool="", slots=8, max_output=64 << 10)


class Queues:
    """Gives each queue's config, its slots, and whether it is paused.

    It holds the config in force and the stored overrides. The service sets `config`, `booting` and
    `stopping`, and the gates read them.
    """

    def __init__(self, db: Database, config: Config, dirty: set[str]) -> None:
        """The name of a queue that is paused, resumed or resized is added to `dirty`."""
        self.config = config
        self.booting = False
        self.stopping = False
        self._db = db
        self._dirty = dirty
        self._overrides = overrides.load(db)

    def get(self, name: str) -> Queue | None:
        return _HOOKS if name == HOOK_QUEUE else self.config.queues.get(name)

    def named(self, name: str) -> Queue:
        """Return the queue that a user has named, or raise a Refusal."""
        if queue := self.config.queues.get(name):
            return queue
        raise Refusal(f'there is no queue "{name}". {text.suggestion(name, self.config.queues)}')

    def slots(self, name: str) -> int:
        """Return how many slots a queue has now. One that has left the config has none."""
        queue = self.get(name)
        return self._overrides.get(name, _NONE).slots_given(queue.slots) if queue else 0

    def paused_until(self, name: str) -> float:
        """Return when a queue's pause ends: never, if that is infinity. It may be past."""
        return self._overrides.get(name, _NONE).paused_until

    def pause(self, names: list[str], until: float) -> None:
        """Pause queues until a time. 0 resumes them."""
        self._save(
            {name: self._overrides.get(name, _NONE)._replace(paused_until=until) for name in names}
        )

    def resize(self, queue: Queue, slots: int) -> None:
        self._save({queue.name: Override(self.paused_until(queue.name), slots, queue.slots)})

    def drop_outdated(self) -> None:
        """Forget each number from `spoold slots` whose queue the config has since resized."""
        self._save(
            {
                name: Override(override.paused_until)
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
        self._dirty.update(changes)
