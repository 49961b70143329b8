"""The spools of all queues."""

import os
from collections.abc import Collection, Generator, Sequence
from contextlib import ExitStack, suppress

from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import BadConfig, Refusal
from spoold.health import Health
from spoold.intake import directory
from spoold.intake.acceptor import Acceptor
from spoold.intake.directory import Survey
from spoold.intake.proposals import Check
from spoold.intake.settling import PendingFile
from spoold.intake.spool import Spool
from spoold.intake.taking import IntakeContext
from spoold.loop import Coroutine, Loop
from spoold.model import names
from spoold.model.task import Proposal


class Spools:
    def __init__(
        self, loop: Loop, acceptor: Acceptor, check: Check, health: Health, paths: Paths
    ) -> None:
        self.open: dict[str, Spool] = {}
        self._loop = loop
        self._context = IntakeContext(acceptor, check, self.pending)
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

    def close(self) -> None:
        """Let go of every spool, at a stop that no other daemon is about to follow."""
        for name in list(self.open):
            self._close(name)

    def survey(self, queues: list[str], *, whole: bool) -> Generator[None, None, dict[str, Survey]]:
        """Scan these queues' spools afresh, so that a command sees a file copied just before it.

        With `whole`, a spool that is out of service is an error, lest its drops pass for done.
        """
        found = {}
        for queue in filter(None, map(self._queues.get, queues)):
            try:
                spool = self.verified(queue)
            except Refusal:
                if whole:
                    raise
                found[queue.name] = directory.survey(queue)
            else:
                left_alone = yield from spool.scan(thorough=True)
                found[queue.name] = Survey(spool.settling.by_name, left_alone)
        return found

    def until_taken(self, drops: list[tuple[str, str]], *, cancel: bool) -> Coroutine:
        """Wait until these files, each a queue and a name, have been taken or have gone."""

        def pending(queue: str, name: str) -> Sequence[PendingFile]:
            spool = self.open.get(queue)
            return spool.settling.by_name.get(name, ()) if spool else ()

        def mark_cancelled() -> None:
            for drop in drops if cancel else ():
                for file in pending(*drop):
                    file.is_cancelled = True

        mark_cancelled()
        # An earlier daemon may have been the one that saw them.
        yield from self.survey(list({queue for queue, _ in drops}), whole=True)
        mark_cancelled()
        for drop in drops:
            if pending(*drop):
                yield lambda: not pending(*drop)  # noqa: B023

    def until_needs_are_taken(self, proposal: Proposal, viewer: int) -> Coroutine:
        """Wait until no file that a submission's `after` names is left to be taken."""
        files = self.pending(proposal.spec.options.get("after", ()), viewer)
        while files := [file for file in files if file.is_pending]:
            yield lambda: not files[-1].is_pending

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
