"""Answering the requests that read and remove output."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from spoold.config.paths import Paths
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.daemon.api.waiting import Enclosure
from spoold.errors import WrongUsage
from spoold.output.followers import Followers
from spoold.output.log_reader import LogReader
from spoold.protocol.output import LogPage, NextPage, OpenLog, Prune, Pruned, ReadLog
from spoold.scheduler.core import Scheduler
from spoold.scheduler.pruning import Pruning
from spoold.scheduler.waits import Waits
from spoold.store.database import Database
from spoold.store.history import History
from spoold.system.channel import Channel
from spoold.system.loop import Steps


class Following(NamedTuple):
    """The parts of a running daemon that following a log takes."""

    followers: Followers
    enclosure: Enclosure
    waits: Waits


class _Log(NamedTuple):
    reader: LogReader
    held: ExitStack  # what keeps its tasks from being pruned, until the connection is done with it
    loan: ExitStack  # of the follower's slots, which ends with the last page


class Outputs:
    """Answers `log`. It holds the one open log of each connection.

    Without `following` it needs only the state on disk, and no daemon.
    """

    def __init__(self, db: Database, paths: Paths, following: Following | None = None) -> None:
        self._db = db
        self._paths = paths
        self._following = following
        self._logs: dict[Channel | None, _Log] = {}

    @answers(OpenLog)
    def _open_log(self, caller: Caller, request: OpenLog) -> Steps[LogPage]:
        History(self._db, caller.viewer).require_all(request.ids)
        if not request.ids or (request.lines or 0) < 0 or (request.attempt or 1) < 1:
            raise WrongUsage("give a task, and no number below 0.")
        request.follow &= bool(self._following)
        request.at_once &= request.follow and not request.lossless
        channel = caller.channel
        if channel in self._logs:
            self._abandon(channel)
        elif channel:
            channel.on_close.append(partial(self._abandon, channel))
        log = _Log(LogReader(self._db, self._paths, request), ExitStack(), ExitStack())
        self._logs[channel] = log
        if self._following and request.follow:
            followers, enclosure, waits = self._following
            log.loan.enter_context(enclosure.watch(caller, request.ids, request.token, False))
            log.held.enter_context(log.loan)
            log.held.enter_context(waits.watch(request.ids))
            log.held.enter_context(followers.follow(log.reader))
        return self._next_page(log)

    @answers(ReadLog)
    def _read_log(self, caller: Caller, request: ReadLog) -> Steps[NextPage]:
        if caller.channel not in self._logs:
            return NextPage(None)
        return NextPage((yield from self._next_page(self._logs[caller.channel])))

    def _next_page(self, log: _Log) -> Steps[LogPage]:
        while True:
            if self._following:
                self._following.followers.acknowledge(log.reader)
            page, is_idle = log.reader.next_page()
            if page.is_last:
                log.loan.close()
            if any(page):
                return page
            yield log.reader.wake_up if is_idle else None

    def _abandon(self, channel: Channel | None) -> None:
        """End a log's waits by an exception. One that ends normally cancels a failure's mail."""
        with suppress(ConnectionAbortedError), self._logs.pop(channel).held:
            raise ConnectionAbortedError


class Pruner:
    """Answers `spoold prune`."""

    def __init__(self, scheduler: Scheduler, pruning: Pruning) -> None:
        self._scheduler = scheduler
        self._pruning = pruning

    @answers(Prune)
    def _prune(self, caller: Caller, request: Prune) -> Steps[Pruned]:
        access.require_admin(caller)
        if request.ids:
            return Pruned(*(yield from self._pruning.prune_named(request.ids)))
        configured = self._scheduler.queues.config.queues
        History(self._scheduler.db, 0).require_queue(request.queue, configured)
        return Pruned((yield from self._pruning.prune(request.older_than, request.queue)), [])
