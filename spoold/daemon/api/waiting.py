"""Answering a command that waits for tasks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial

from spoold.backends.borrowed import BorrowedBackend, lineage
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.intake.spools import Spools
from spoold.protocol import messages
from spoold.protocol.messages import WaitProgress
from spoold.protocol.queries import Waited, WaitFor
from spoold.scheduler.core import Scheduler
from spoold.scheduler.waits import Waiter
from spoold.store.history import History
from spoold.system.loop import Callback, Loop, Steps

_PROGRESS_INTERVAL = 0.1
_MOST_NAMED = 100


class Enclosure:
    """Finds the attempts that a caller holds up, which are those that it runs inside.

    While a caller waits, it keeps `Waits` up to date: a fan-out's job may stall on it later.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        by_process: Callable[[int], str | None],
        borrowed: BorrowedBackend,
    ) -> None:
        self._borrowed = borrowed
        self._scheduler = scheduler
        self._by_process = by_process
        self._updates: set[Callback] = set()  # one for each waiter
        borrowed.on_change = self._update

    def __call__(self, caller: Caller, claimed: str | None) -> str | None:
        """Return the token that the caller claims or else, as after sudo, its ancestor's."""
        if self._borrowed.expects(claimed, caller.uid):
            return claimed
        claimed = next(iter(self._borrowed.nesting(claimed)), "")
        running = self._scheduler.ledger.occupancy().by_token
        history = History(self._scheduler.db, caller.viewer)
        if claimed in running and history.sees(running[claimed].task):
            return claimed
        token = self._by_process(caller.pid)
        return token if token in running else None

    @contextmanager
    def watch(
        self, caller: Caller, ids: Collection[int], claimed: str | None, is_bare: bool
    ) -> Iterator[Waiter]:
        """Wait for tasks, and lend them the caller's slot, or that of a job stalled on it."""
        waits, borrowed = self._scheduler.waits, self._borrowed
        token, ancestors = self(caller, claimed), cache(partial(lineage, caller.pid))

        def update() -> None:
            stalled = (holder.token for _, holder in borrowed.held_up_by(ancestors))
            waits.hold_up(waiter, {*borrowed.nesting(token), *stalled})

        with waits.watch(ids, borrowed.nesting(token), is_bare) as waiter:
            update()
            self._updates.add(update)
            try:
                yield waiter
            finally:
                self._updates.remove(update)

    def _update(self) -> None:
        for update in self._updates:
            update()


class Waiting:
    """Answers `wait` once its tasks have ended, and reports its progress meanwhile."""

    def __init__(
        self, loop: Loop, scheduler: Scheduler, enclosure: Enclosure, spools: Spools
    ) -> None:
        self._loop = loop
        self._spools = spools
        self._db = scheduler.db
        self._waits = scheduler.waits
        self._enclosure = enclosure

    @answers(WaitFor)
    def _wait(self, caller: Caller, request: WaitFor) -> Steps[Waited]:
        history, waits = History(self._db, caller.viewer), self._waits
        history.require_all(request.ids)
        with self._enclosure.watch(caller, request.ids, request.token, request.bare) as waiter:
            while not waits.is_over(waiter):  # tested again, since another lender may be first
                waiter.wake_up.clear()
                if request.progress and caller.channel:
                    if not caller.channel.congested:
                        news = WaitProgress(*waits.progress(waiter))
                        caller.channel.send({"progress": messages.encode(news)[0]})
                    self._loop.call_later(_PROGRESS_INTERVAL, waiter.wake_up.set)
                if waiter.left:
                    yield waiter.wake_up
                else:  # nothing sets the flag when the slots that it lent come free
                    yield lambda: waiter.wake_up() or waits.is_over(waiter)
            unsuccessful = history.unsuccessful_among(sorted(waiter.ids))
        yield from self._spools.until_moved(waiter.ids)
        return Waited(unsuccessful[:_MOST_NAMED], [task.id for task in unsuccessful])
