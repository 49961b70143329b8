"""The operations on tasks that the command line and `spoold.Client` share."""

import os
from collections.abc import Collection, Iterator
from itertools import chain

from spoold.config.paths import Paths
from spoold.errors import NotFound, Refusal, TimedOut
from spoold.model.variables import TOKEN_VARIABLE
from spoold.protocol.commands import MAX_CHANGED, Cancel, Changed, Prioritize, Retry
from spoold.protocol.messages import Reply, Request
from spoold.protocol.queries import Find, Found, Listing, Look, Row, Taken, Waited, WaitFor
from spoold.protocol.summary import Filter, TaskSummary
from spoold.protocol.transport import OnProgress, Transport

_SETTLE_TIMEOUT = 10.0  # for a drop, if the caller does not otherwise wait
_ALL = Filter()


class Remote:
    """One caller's connection to a daemon. It is for one thread at a time."""

    def __init__(self, paths: Paths, transport: Transport | None = None) -> None:
        self.paths = paths
        self.transport = transport or Transport(paths)

    def read(self, request: Request[Reply]) -> Reply:
        """Make a request that changes nothing."""
        return self.transport.insist(request)

    def cancel(self, ids: list[int]) -> Iterator[Changed]:
        """Cancel tasks, newest first, so that a dependant is cancelled and not skipped."""
        return (self.transport.insist(Cancel(piece)) for piece in _pieces(ids[::-1]))

    def retry(self, ids: list[int], as_submitted: bool = False) -> Iterator[Changed]:
        """Queue tasks again, each once, though the retry of one may resume others.

        Unless `as_submitted`, one is refused whose file or job has another text by now.
        """
        from spoold.protocol import staleness  # which would slow the start of other commands

        resumed: set[int] = set()
        files = staleness.Files(self.read)
        for piece in _pieces(ids):
            stale = {} if as_submitted else files.objections(piece)
            if stale:
                yield Changed([], [(Refusal.__name__, why) for why in stale.values()], [])
            sound = [each for each in piece if each not in stale]
            request = Retry(sound, tuple(resumed.intersection(sound)), as_submitted)
            reply = self.transport.ask(request)
            resumed.update(*(range(first, last + 1) for first, last in reply.resumed))
            yield reply

    def prioritize(self, ids: list[int], priority: int) -> Iterator[Changed]:
        return (self.transport.ask(Prioritize(piece, priority)) for piece in _pieces(ids))

    def wait(
        self, ids: list[int], progress: OnProgress | None = None, *, bare: bool = False
    ) -> Waited:
        """Wait until these tasks have ended. A caller within a task lends them its slots."""
        request = WaitFor(ids, os.environ.get(TOKEN_VARIABLE), bool(progress), bare)
        return self.transport.insist(request, progress)

    def find(
        self,
        patterns: Collection[str],
        *,
        patient: bool = False,
        cancel: bool = False,
        owner: int | None = None,
    ) -> list[int]:
        """Return the ids that these TASKs mean, once any drop among them has been taken."""
        return self.settled(self.read(Find(list(patterns), owner=owner)), patient, cancel)

    def settled(self, found: Found, patient: bool, cancel: bool) -> list[int]:
        """Return all ids of what was found. Unless `patient`, give up on a file being written."""
        try:
            with self.transport.within(None if patient else _SETTLE_TIMEOUT):
                return self.with_drops(found, required=True, cancel=cancel)
        except TimedOut:
            raise Refusal(
                f'"{found.drops[0][1]}" is not taken yet. Is it still open for writing?'
            ) from None

    def with_drops(self, found: Found, *, required: bool, cancel: bool = False) -> list[int]:
        """Return the ids of what was found, with those that its drops get when they are taken."""
        ids = set(found.ids)
        if found.drops:
            taken = self.read(Taken(found.drops, found.mark, cancel))
            if required and taken.vanished:
                raise NotFound(f'"{taken.vanished[0]}" left the spool, and is no task of yours.')
            ids.update(taken.ids)
        return sorted(ids)

    def look(self, task_id: int) -> Row:
        """Return a task, and how many tasks it has if it is a batch."""
        return self.read(Look(task_id))

    def last_id(self) -> int:
        return self.read(Listing(after=1 << 60, last=None, only=_ALL)).last

    def pages(self, only: Filter = _ALL, after: int = 0) -> Iterator[list[TaskSummary]]:
        """Yield tasks and batches, oldest first, in pieces as they are found."""
        last = None
        while last is None or after < last:
            tasks, after, last = self.read(Listing(after, last, only))
            if after < last:  # the daemon finds the next piece while this one is used
                self.transport.send_ahead(Listing(after, last, only))
            yield tasks

    def tasks(self, only: Filter = _ALL, after: int = 0) -> Iterator[TaskSummary]:
        return chain.from_iterable(self.pages(only, after))


def _pieces(ids: list[int]) -> Iterator[list[int]]:
    return (ids[first : first + MAX_CHANGED] for first in range(0, len(ids), MAX_CHANGED))
