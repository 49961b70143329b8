"""A command's line to the daemon or, for one that only reads, to the state that it left."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from spoold.config.paths import Paths
from spoold.errors import NoDaemon, Refusal, TimedOut
from spoold.model.task import Task
from spoold.protocol.client import Client
from spoold.protocol.messages import Reply, Request
from spoold.protocol.queries import Find, Found, Look, Page, Taken

if TYPE_CHECKING:
    from spoold.daemon.api.offline import Offline

_TAKING = 10.0  # how long a command that does not otherwise wait gives a drop to settle


class Session:
    def __init__(self, paths: Paths, *, needs_daemon: bool = False) -> None:
        self.client = Client(paths)
        self._offline: Offline | None = None
        if needs_daemon:
            self.client.connect()
            return
        try:
            self.client.connect(patience=0)
        except NoDaemon:
            from spoold.daemon.api import offline

            self._offline = offline.Offline(paths)

    @property
    def is_live(self) -> bool:
        return not self._offline

    def warn_if_stale(self) -> None:
        if self._offline and self._offline.may_be_stale():
            note = "the daemon is not running, so a task that shows as running may have ended."
            print(f"spoold: {note}", file=sys.stderr)

    def read(self, request: Request[Reply]) -> Reply:
        return self._offline.answer(request) if self._offline else self.client.insist(request)

    def find(
        self, patterns: Collection[str], *, patient: bool = False, cancel: bool = False
    ) -> list[int]:
        """The ids that these TASKs mean, once any drop among them has been taken."""
        return self.settled(self.read(Find(list(patterns))), patient, cancel)

    def settled(self, found: Found, patient: bool, cancel: bool) -> list[int]:
        self.client.deadline = None if patient else time.monotonic() + _TAKING
        try:
            return self.with_drops(found, required=True, cancel=cancel)
        except TimedOut:
            raise Refusal(
                f'"{found.drops[0][1]}" is not taken yet. Is it still open for writing?'
            ) from None
        finally:
            self.client.deadline = None

    def with_drops(self, found: Found, *, required: bool, cancel: bool = False) -> list[int]:
        ids = set(found.ids)
        if found.drops:
            taken = self.read(Taken(found.drops, found.mark, cancel))
            if required and taken.vanished:
                raise Refusal(f'"{taken.vanished[0]}" left the spool, and is no task of yours.')
            ids.update(taken.ids)
        return sorted(ids)

    def look(self, task_id: int) -> tuple[Task, int]:
        """The task, and how many tasks it has if it is a batch."""
        return self.read(Look(task_id))

    def last_id(self) -> int:
        return self.read(Page(after=1 << 60, last=None, states=[], queue=None)).last

    def tasks(
        self, states: Collection[str] = (), queue: str | None = None, after: int = 0
    ) -> Iterator[Task]:
        """Tasks and batches, oldest first."""
        last = None
        while last is None or after < last:
            page = self.read(Page(after, last, list(states), queue))
            yield from page.tasks
            after, last = page.reached, page.last
