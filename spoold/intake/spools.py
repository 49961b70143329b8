"""The spools of all queues. A fault in one takes only that one out of service."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from itertools import cycle, islice

from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import BadConfig, Refusal
from spoold.health import Health
from spoold.intake import directory, survey
from spoold.intake.acceptor import Acceptor
from spoold.intake.arrivals import Arrivals
from spoold.intake.context import IntakeContext
from spoold.intake.guard.link import Guard
from spoold.intake.hot_folder import moving
from spoold.intake.proposals import Check
from spoold.intake.settling import PendingFile
from spoold.intake.spool import Spool
from spoold.intake.survey import Survey
from spoold.intake.watch import Watcher
from spoold.loop import Coroutine, Loop, Steps
from spoold.model import names
from spoold.model.task import Event, Proposal

_INSPECTED = 10  # spools in each patrol have their parents inspected too, in turn


class Spools:
    """Opens, checks and closes the spool of each queue, and says what lies in them."""

    def __init__(
        self, loop: Loop, acceptor: Acceptor, check: Check, health: Health, paths: Paths
    ) -> None:
        self._open: dict[str, Spool] = {}
        self._faults: dict[str, str] = {}
        self._guard = Guard(loop, paths, health)
        self._watcher = Watcher(loop)
        self._context = IntakeContext(
            loop, acceptor, check, health, self._watcher, self._guard, Arrivals(), self.pending
        )
        self._health = health
        self._queues: dict[str, Queue] = {}
        self._in_turn = cycle(self._queues)
        self._taking = True
        acceptor.observe(self._move_file, "ended", "reopened")

    def configure(self, queues: dict[str, Queue]) -> None:
        """Serve these queues. One whose directory is refused is a trouble until that is mended."""
        for name in self._queues.keys() - queues.keys():
            self._close(name)
            self._mend(name)
        changed = [name for name, queue in queues.items() if queue != self._queues.get(name)]
        self._queues, self._in_turn = queues, cycle(queues)
        for name in changed:  # first, since two may have swapped their directories
            if name in self._open and self._open[name].queue.spool != queues[name].spool:
                self._close(name)
        for name in queues:
            self._verify(name, thorough=name in changed)
        self._guard.ensure()

    def patrol(self) -> None:
        """Check each directory: it may be deleted, replaced or opened to others at any time."""
        in_turn = {*islice(self._in_turn, _INSPECTED)}
        for name in self._queues:
            if spool := self._verify(name, thorough=name in in_turn):
                spool.patrol()
        self._guard.ensure()

    def stop_taking(self) -> None:
        self._taking = False
        for spool in self._open.values():
            spool.stop_taking()

    def close(self) -> None:
        """Let go of every spool, at a stop that no other daemon is about to follow."""
        self._guard.close()
        for name in list(self._open):
            self._close(name)

    def survey(self, queues: list[str], *, whole: bool) -> Steps[dict[str, Survey]]:
        """Return what lies in these queues' spools, including any file copied just before.

        With `whole`, drops in a spool that is out of service are an error, lest they pass for done.
        """
        self._watcher.catch_up()
        found = {}
        for name in queues:
            spool = self._verify(name) if name in self._queues else None
            if spool and not (is_current := spool.finder.refresh())():
                yield is_current
                spool = self._open.get(name)
            if spool:
                found[name] = spool.survey()
            elif name in self._faults:
                found[name] = survey.from_disk(self._queues[name])
                if whole and found[name].drops:
                    raise Refusal(f'queue "{name}" takes no drops: {self._faults[name]}')
        return found

    def until_taken(self, drops: list[tuple[str, str]], *, cancel: bool) -> Coroutine:
        """Wait until these files, each a queue and a name, have been taken or have gone."""

        def pending(queue: str, name: str) -> Sequence[PendingFile]:
            spool = self._open.get(queue)
            return spool.settling.by_name.get(name, ()) if spool else ()

        def mark_cancelled() -> None:
            for drop in drops if cancel else ():
                for file in pending(*drop):
                    file.is_cancelled = True

        mark_cancelled()
        # An earlier daemon may have been the one that saw them, and a spool may be opened anew.
        while True:
            yield from self.survey(list({queue for queue, _ in drops}), whole=True)
            mark_cancelled()
            if not (drops := [drop for drop in drops if pending(*drop)]):
                return
            spools = {queue: self._open.get(queue) for queue, _ in drops}
            for drop in drops:
                if pending(*drop):
                    yield lambda: not pending(*drop)  # noqa: B023
            if all(self._open.get(queue) is spool for queue, spool in spools.items()):
                return

    def until_needs_are_taken(self, proposal: Proposal, viewer: int) -> Coroutine:
        """Wait until no file that a submission's `after` names is left to be taken."""
        if patterns := proposal.spec.options.get("after", ()):
            self._watcher.catch_up()
        files = self.pending(patterns, viewer)
        while files := [file for file in files if file.is_pending]:
            yield lambda: not files[-1].is_pending

    def pending(self, patterns: Collection[str], viewer: int) -> list[PendingFile]:
        """Return the drops, still to be taken, that these patterns name for this user."""
        found = []
        for spool in self._open.values() if patterns else ():
            seen = spool.settling.by_name
            if (seen or spool.finder.is_polled) and viewer in (0, spool.queue.uid):
                if spool.finder.is_polled:
                    spool.finder.notice(filter(names.is_file_name, patterns))
                found += [s for p in patterns for name in names.among(p, seen) for s in seen[name]]
        return found

    def _move_file(self, event: Event) -> None:
        if event.task.kind == "data":
            spool = self._open.get(event.task.queue)
            moving.follow(self._context.acceptor.db, event.task, spool.mover if spool else None)

    def _verify(self, name: str, *, thorough: bool = False) -> Spool | None:
        """Return the spool that a queue's path leads to just now, unless it is out of service."""
        spool = self._open.get(name)
        if (spool and not thorough and spool.is_unchanged()) or name not in self._queues:
            return spool
        queue = self._queues[name]
        try:
            fd = directory.prepare(queue)
        except BadConfig as fault:
            self._close(name)
            self._faults[name] = str(fault)
            self._health.report(f'queue "{name}"', f"no drop is taken: {fault}", queue=name)
            return None
        if spool and spool.reconfigure(queue, fd):
            os.close(fd)
            return spool
        self._close(name)
        verify = partial(self._verify, name)
        spool = self._open[name] = Spool(queue, fd, self._context, verify)
        if not self._taking:
            spool.stop_taking()
        self._mend(name)
        return spool

    def _mend(self, name: str) -> None:
        self._faults.pop(name, None)
        self._health.clear(f'queue "{name}"')

    def _close(self, name: str) -> None:
        if spool := self._open.pop(name, None):
            spool.close()
