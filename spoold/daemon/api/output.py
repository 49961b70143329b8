"""Answering the requests that read and remove output."""

from contextlib import ExitStack
from functools import partial

from spoold.config.paths import Paths
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.followers import Followers
from spoold.daemon.api.log_reader import LogReader
from spoold.daemon.api.router import answers
from spoold.errors import WrongUsage
from spoold.protocol.output import LogPage, NextPage, OpenLog, Prune, Pruned, ReadLog
from spoold.scheduler.core import Scheduler
from spoold.scheduler.pruning import Pruning
from spoold.store.database import Database
from spoold.store.history import History
from spoold.system.channel import Channel
from spoold.system.loop import Steps


class Outputs:
    """Reads output. Without `followers` it needs only the state on disk, and no daemon."""

    def __init__(self, db: Database, paths: Paths, followers: Followers | None = None) -> None:
        self._db = db
        self._paths = paths
        self._followers = followers
        self._open: dict[Channel | None, tuple[LogReader, ExitStack]] = {}

    @answers(OpenLog)
    def _open_log(self, caller: Caller, request: OpenLog) -> Steps[LogPage]:
        history, channel = History(self._db, caller.viewer), caller.channel
        history.require_all(request.ids)
        if not request.ids or (request.lines or 0) < 0 or (request.attempt or 1) < 1:
            raise WrongUsage("give a task, and no number below 0.")
        request.follow &= bool(self._followers)
        request.at_once &= request.follow and not request.lossless
        reader, held = LogReader(self._db, self._paths, request), ExitStack()
        if channel in self._open:
            self._close(channel)
        elif channel:
            channel.on_close.append(partial(self._close, channel, forget=True))
        self._open[channel] = reader, held
        if self._followers and request.follow:
            held.enter_context(self._followers.follow(caller, reader))
        return self._next_page(reader)

    @answers(ReadLog)
    def _read_log(self, caller: Caller, request: ReadLog) -> Steps[NextPage]:
        if caller.channel not in self._open:
            return NextPage(None)
        return NextPage((yield from self._next_page(self._open[caller.channel][0])))

    def _next_page(self, reader: LogReader) -> Steps[LogPage]:
        followers = self._followers if reader.request.follow else None
        while True:
            if followers:
                followers.acknowledge(reader)
            page, is_idle = reader.next_page()
            if followers and page.is_last:
                followers.stop_lending(reader)
            if any(page):
                return page
            yield reader.wake_up if is_idle else None

    def _close(self, channel: Channel | None, forget: bool = False) -> None:
        self._open[channel][1].close()
        if forget:
            del self._open[channel]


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
