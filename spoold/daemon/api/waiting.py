"""Answering a command that waits for tasks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from spoold.backends.borrowed import BorrowedBackend
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import Router
from spoold.loop import Loop, Steps
from spoold.protocol import messages
from spoold.protocol.messages import WaitProgress
from spoold.protocol.queries import Waited, WaitFor
from spoold.scheduler.core import Scheduler
from spoold.scheduler.waits import Waiter
from spoold.store.history import History

_PROGRESS_INTERVAL = 0.1
_MOST_NAMED = 100


class Enclosure:
    """Finds the attempt that a caller runs in, whose slot it may then lend or use."""

    def __init__(
        self,
        scheduler: Scheduler,
        by_process: Callable[[int], str | None],
        borrowed: BorrowedBackend,
    ) -> None:
        self._borrowed = borrowed
        self._scheduler = scheduler
        self._by_process = by_process

    def __call__(self, caller: Caller, claimed: str | None) -> str | None:
        """Return the token that the caller claims or else, as after sudo, its ancestor's."""
        running = self._scheduler.ledger.occupancy().by_token.get(claimed or "")
        if running and History(self._scheduler.db, caller.viewer).sees(running.task):
            return claimed
        return self._by_process(caller.pid)

    @contextmanager
    def watch(
        self, caller: Caller, ids: Collection[int], claimed: str | None, is_bare: bool
    ) -> Iterator[Waiter]:
        """Wait for tasks, and lend them the caller's slot, or that of a job stalled on it."""
        waits, borrowed = self._scheduler.waits, self._borrowed
        token = self(caller, borrowed.slot_of(claimed))
        with (
            waits.watch(ids, token, is_bare, borrowed.nesting(claimed) if token else ()) as waiter,
            borrowed.loans_to(caller.pid, claimed, partial(waits.offer, waiter)),
        ):
            yield waiter


class Waiting:
    """Answers `wait` once its tasks have ended, and tells of progress meanwhile."""

    def __init__(self, loop: Loop, scheduler: Scheduler, enclosure: Enclosure) -> None:
        self._loop = loop
        self._db = scheduler.db
        self._waits = scheduler.waits
        self._enclosure = enclosure

    def register(self, router: Router) -> None:
        router.add(WaitFor, self._wait)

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
                yield (
                    waiter.wake_up
                    if waiter.left
                    else lambda: waiter.wake_up() or waits.is_over(waiter)
                )
            unsuccessful = history.unsuccessful_among(sorted(waiter.ids))
        return Waited(unsuccessful[:_MOST_NAMED], [task.id for task in unsuccessful])
