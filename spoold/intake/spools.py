"""The spools of all queues."""

import os
from collections.abc import Collection
from contextlib import ExitStack, suppress

from spoold.config.file import Queue
from spoold.errors import BadConfig, Refusal
from spoold.intake import directory
from spoold.intake.proposals import Check
from spoold.intake.settling import PendingFile
from spoold.intake.spool import Spool
from spoold.intake.taking import IntakeContext
from spoold.journal import Health
from spoold.loop import Loop
from spoold.model import names
from spoold.store.ledger import Ledger


class Spools:
    def __init__(self, loop: Loop, ledger: Ledger, check: Check, health: Health) -> None:
        self.open: dict[str, Spool] = {}
        self._loop = loop
        self._context = IntakeContext(ledger, check, self.pending)
        self._health = health
        self._queues: dict[str, Queue] = {}
        self._taking = True

    def configure(self, queues: dict[str, Queue]) -> None:
        """If any directory is refused, the old ones stay in use."""
        for queue in queues.values():
            directory.inspect(queue)
        with ExitStack() as stack:
            opened = {}
            for name, queue in queues.items():
                opened[name] = directory.prepare(queue)
                stack.callback(os.close, opened[name])
            for name in self._queues.keys() - queues.keys():
                self._close(name)
                self._health.clear(f'queue "{name}"')
            self._queues = queues
            for name, fd in opened.items():
                self._use(queues[name], fd)

    def patrol(self) -> None:
        """A directory may be deleted, replaced, mounted over or opened to others at any time."""
        for queue in self._queues.values():
            with suppress(Refusal):
                self.verified(queue)

    def verified(self, queue: Queue) -> Spool:
        """The spool that the queue's path leads to just now."""
        try:
            fd = directory.prepare(queue)
        except BadConfig as fault:
            self._close(queue.name)
            self._health.report(f'queue "{queue.name}"', f"no drop is taken: {fault}")
            raise Refusal(f'queue "{queue.name}" takes no drops: {fault}') from None
        try:
            self._use(queue, fd)
        finally:
            os.close(fd)
        return self.open[queue.name]

    def stop_taking(self) -> None:
        self._taking = False
        for spool in self.open.values():
            spool.stop_taking()

    def pending(self, patterns: Collection[str], viewer: int) -> list[PendingFile]:
        found = []
        for spool in self.open.values() if patterns else ():
            if viewer in (0, spool.queue.uid):
                spool.notice(filter(names.is_file_name, patterns))
                seen = spool.settling.by_name
                found += [s for p in patterns for name in names.among(p, seen) for s in seen[name]]
        return found

    def _use(self, queue: Queue, fd: int) -> None:
        spool = self.open.get(queue.name)
        if spool and spool.is_at(fd) and spool.queue.uid == queue.uid:
            spool.reconfigure(queue)
        else:
            self._close(queue.name)
            self.open[queue.name] = Spool(
                self._loop, queue, os.dup(fd), self._context, self._health
            )
        if not self._taking:
            self.open[queue.name].stop_taking()
        self._health.clear(f'queue "{queue.name}"')

    def _close(self, name: str) -> None:
        if spool := self.open.pop(name, None):
            spool.close()
