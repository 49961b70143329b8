"""The spools of all queues. A fault in one takes only that one out of service."""

import os
import zlib
from collections.abc import Collection, Container, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle, islice

from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import BadConfig, Refusal
from spoold.guard.link import Guard
from spoold.intake import directory, fs, survey
from spoold.intake.acceptor import Acceptor
from spoold.intake.arrivals import Arrivals
from spoold.intake.context import IntakeContext
from spoold.intake.hot_folder import moving
from spoold.intake.proposals import Check
from spoold.intake.settling import PendingFile
from spoold.intake.spool import Spool
from spoold.intake.survey import Survey
from spoold.intake.sweep import Sweep
from spoold.intake.watch import Watcher
from spoold.intake.worker import Worker
from spoold.model import names
from spoold.model.task import Event, Proposal
from spoold.reporting.health import Health
from spoold.reporting.text import os_error
from spoold.system import mounts
from spoold.system.io_thread import STALLED, IoThread, blocking, run_for
from spoold.system.loop import Coroutine, Flag, Loop, Steps

_INSPECTED = 10  # spools in each patrol have their parents inspected too, in turn
_PATIENCE = 2.0  # after a spool has not answered for this long, a command goes on without it


class Spools:
    """Opens, checks and closes the spool of each queue, and says what lies in them.

    Each queue has a worker, and has either an open spool or a fault once that has tried to open it.
    The service and the commands call this on the loop, and it leaves all files to the workers.
    """

    def __init__(
        self, loop: Loop, acceptor: Acceptor, check: Check, health: Health, paths: Paths
    ) -> None:
        self._workers: dict[str, Worker] = {}
        self._open: dict[str, Spool] = {}
        self._faults: dict[str, str] = {}
        self._watcher = watcher = Watcher(loop)
        self._guard = guard = Guard(loop, paths, health, watcher.catch_up)
        daemon_id = f"{zlib.crc32(os.fsencode(f'{os.uname().nodename}:{paths.state}')):08x}"
        self._context = IntakeContext(
            loop, acceptor, check, health, watcher, guard, Arrivals(), daemon_id, self.pending
        )
        self._sweep = Sweep(self._context, self._open, self._closed_queues)
        self._health = health
        self._queues: dict[str, Queue] = {}
        self._in_turn = cycle(self._queues)
        self._taking = True
        acceptor.observe(self._move_file, "ended", "reopened")

    def configure(self, queues: dict[str, Queue]) -> None:
        """Serve these queues. One whose directory is refused is a trouble until that is mended."""
        queues = {name: queue for name, queue in queues.items() if queue.spool}
        for name, old in self._queues.items():  # first, since two may have swapped directories
            if name not in queues or queues[name].spool != old.spool:
                self._retire(name)
            if name not in queues:
                self._mend(name)
        if any(queue is not self._queues.get(name) for name, queue in queues.items()):
            self._sweep.request()  # the config has been read anew
        changed = [name for name, queue in queues.items() if queue != self._queues.get(name)]
        self._queues, self._in_turn = queues, cycle(queues)
        self._assign_workers(queues)
        _prepare_early([queues[name] for name in changed if self._workers[name].is_threaded])
        for name in queues:
            self._workers[name].run(self._verify, name, name in changed)
        self._guard.ensure()

    def patrol(self) -> None:
        """Check each directory: it may be deleted, replaced or opened to others at any time."""
        in_turn = {*islice(self._in_turn, _INSPECTED)}
        self._assign_workers(self._queues)
        for name in self._queues:
            self._workers[name].run(self._patrol, name, name in in_turn)
        self._guard.ensure()

    def stop_taking(self) -> None:
        self._taking = False
        for spool in self._open.values():
            spool.worker.run(spool.stop_taking)

    def hand_over(self) -> None:
        """Leave the spools to the next daemon, and the guard running until that has its own."""
        self._guard.account()

    def close(self) -> None:
        """Let go of every spool, at a stop that no other daemon is about to follow."""
        self._guard.close()
        for name in list(self._workers):
            self._retire(name)

    def survey(self, queues: list[str], *, whole: bool) -> Steps[dict[str, Survey]]:
        """Return what lies in these queues' spools, including any file copied just before.

        For a spool that does not answer, it is what was last seen there. With `whole` that is an
        error, and so are drops in a spool that is out of service, lest they pass for done.
        """
        self._watcher.catch_up()
        self._assign_workers(queues)
        found = {}
        for name in queues:
            try:
                seen = yield from self._survey(name, STALLED if whole else _PATIENCE)
            except (TimeoutError, BadConfig) as error:
                if whole:
                    raise Refusal(f'queue "{name}" takes no drops: {_sentence(error)}') from None
                seen = self._open[name].survey() if name in self._open else None
            if seen:
                found[name] = seen
                if whole and seen.drops and name in self._faults:
                    raise Refusal(f'queue "{name}" takes no drops: {self._faults[name]}')
        return found

    def until_moved(self, task_ids: Container[int]) -> Coroutine:
        """Wait for the files of these ended tasks to leave, where they could not do so at once."""
        rounds = [
            (spool.worker, spool.mover.next_round(task_ids))
            for spool in self._open.values()
            if spool.mover and spool.worker.is_threaded
        ]
        for worker, is_over in rounds:
            if is_over:
                with suppress(TimeoutError):
                    yield from worker.wait_for(is_over, _PATIENCE)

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
            threaded = [name for name, worker in self._workers.items() if worker.is_threaded]
            yield from self.survey(threaded, whole=False)  # `pending` cannot look there at once
        files = self.pending(patterns, viewer)
        while files := [file for file in files if file.is_pending]:
            yield lambda: not files[-1].is_pending

    def pending(self, patterns: Collection[str], viewer: int) -> list[PendingFile]:
        """Return the drops, still to be taken, that these patterns name for this user."""
        if not patterns:
            return []
        found = []
        for spool in self._open.values():
            if viewer not in (0, spool.queue.uid):
                continue
            if spool.finder.is_polled:
                spool.worker.run(spool.finder.notice, tuple(filter(names.is_file_name, patterns)))
            if seen := spool.settling.by_name:
                found += [s for p in patterns for name in names.among(p, seen) for s in seen[name]]
        return found

    def _move_file(self, event: Event) -> None:
        task = event.task
        if task.kind != "data":
            return
        spool = self._open.get(task.queue)
        moving.follow(self._context.acceptor.db, task, spool.mover if spool else None)
        if not (spool and spool.mover):
            self._sweep.request()

    def _closed_queues(self) -> list[Queue]:
        return [queue for name, queue in self._queues.items() if name not in self._open]

    def _assign_workers(self, queues: Iterable[str]) -> None:
        """Give these queues workers. A new mount gets a new one: the old one may wait for ever."""
        loop, served = self._context.loop, mounts.served()
        for name in self._queues.keys() & queues:
            directories = self._queues[name].directories
            mount_ids = mounts.entered(directories, served)
            if served and not mount_ids:  # a mount within the spool can hang its worker too
                top = f"{os.path.realpath(directories[0])}/"
                mount_ids = {each for point, each in served.items() if point.startswith(top)}
            if name in self._workers and self._workers[name].mount_ids != mount_ids:
                self._retire(name)
            if name not in self._workers:
                thread = IoThread(loop, self._health, " or ".join(directories), name)
                self._workers[name] = Worker(loop, thread, mount_ids)

    def _retire(self, name: str) -> None:
        if spool := self._open.pop(name, None):
            self._sweep.request(spool.locate())
            spool.settling.clear()  # at once, since commands and other drops may wait for these
        if worker := self._workers.pop(name, None):
            worker.retire(spool.close if spool else lambda: None)

    def _survey(self, name: str, patience: float) -> Steps[Survey | None]:
        if not (worker := self._workers.get(name)):
            return None
        if is_current := (yield from worker.call(partial(self._refresh, name), patience)):
            yield from worker.wait_for(is_current, patience)
        if worker.is_retired:
            return (yield from self._survey(name, patience))
        if spool := self._open.get(name):
            return spool.survey()
        if fault := self._queues[name].path_fault:
            raise BadConfig(fault)
        return (yield from worker.call(partial(survey.from_disk, self._queues[name]), patience))

    def _refresh(self, name: str) -> Flag | None:
        spool = self._verify(name)
        return spool.finder.refresh() if spool else None

    def _patrol(self, name: str, thorough: bool) -> None:
        if spool := self._verify(name, thorough):
            spool.patrol()

    def _verify(self, name: str, thorough: bool = False) -> Spool | None:
        """Return the spool that a queue's path leads to just now, unless it is out of service."""
        spool = self._open.get(name)
        if spool and not thorough and spool.is_unchanged():
            return spool
        try:
            return self._reopen(name)
        except (BadConfig, OSError) as error:
            self._close(name)
            self._faults[name] = fault = _sentence(error)
            self._health.report(f'queue "{name}"', f"no drop is taken: {fault}", queue=name)
            return None

    def _reopen(self, name: str) -> Spool:
        queue, worker, spool = self._queues[name], self._workers[name], self._open.get(name)
        with ExitStack() as stack:
            fd = stack.enter_context(fs.Directory(blocking(directory.prepare)(queue)))
            if spool and spool.reconfigure(queue, fd):
                return spool
            self._close(name)
            verify = partial(self._verify_soon, name)
            spool = self._open[name] = Spool(queue, fd, self._context, worker, verify)
            stack.pop_all()
        if not self._taking:
            spool.stop_taking()
        self._mend(name)
        if worker.is_threaded:  # `configure` is over by now, and may have found nothing to guard
            self._context.loop.call_later(0, self._guard.ensure)
        self._sweep.request()
        return spool

    def _verify_soon(self, name: str) -> None:
        self._assign_workers([name])
        if worker := self._workers.get(name):
            worker.run(self._verify, name)

    def _mend(self, name: str) -> None:
        self._faults.pop(name, None)
        self._health.clear(f'queue "{name}"')

    def _close(self, name: str) -> None:
        if spool := self._open.pop(name, None):
            self._sweep.request(spool.locate())
            spool.close()


def _sentence(error: Exception) -> str:
    return f"{os_error(error)}." if isinstance(error, OSError) else str(error)


def _prepare_early(queues: list[Queue]) -> None:
    """Make these spools if they answer, so that each is there once a start or a reload is over."""

    def prepare() -> None:
        for queue in queues:
            with suppress(BadConfig, OSError):  # its worker meets the fault too, and reports it
                os.close(directory.prepare(queue))

    if queues:
        run_for(_PATIENCE / 4, [prepare])
