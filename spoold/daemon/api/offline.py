"""Answering from the state on disk, while no daemon runs."""

from contextlib import closing, suppress

from spoold.config import accounts, last_good, links, reader
from spoold.config.paths import Paths
from spoold.daemon.api.access import Caller
from spoold.daemon.api.jobs import JobReports
from spoold.daemon.api.lookup import Drop, Lookup
from spoold.daemon.api.output import Outputs
from spoold.daemon.api.reports import Present, Reports
from spoold.daemon.api.router import Router
from spoold.errors import BadConfig, NoDaemon
from spoold.intake import survey
from spoold.intake.survey import Survey
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request
from spoold.protocol.transport import no_daemon
from spoold.scheduler.core import Scheduler
from spoold.store import migrations
from spoold.store.history import History
from spoold.system.loop import Coroutine, Loop, Steps


class Offline:
    """Answers those requests that only read, within the command's own process.

    It holds the state, opened to read, and the same handlers as the daemon. Towards `Lookup` it
    stands in for intake. The command's `Session` calls it.
    """

    def __init__(self, paths: Paths) -> None:
        db = migrations.open_to_read(paths)
        if not db:
            raise no_daemon(paths)
        self._paths = paths
        troubles = []
        try:
            self._config = links.follow(paths, reader.read(paths))
        except BadConfig as mistake:
            self._config = reader.default(paths)
            with suppress(BadConfig):
                self._config = last_good.read(paths)
            troubles = [str(mistake)]
        for name, queue in self._config.queues.items():
            if queue.path_fault:
                troubles.append(f'queue "{name}": {queue.path_fault}')
        self._caller = Caller(accounts.ourselves(), 0)  # whoever can read the state sees all of it
        self._history = History(db, 0)
        scheduler = Scheduler(db, self._config)
        lookup = Lookup(scheduler, spools=self)
        reports = Reports(scheduler, paths, Present(troubles.copy, lookup.surveys))
        self._router = Router(lookup, reports, JobReports(scheduler), Outputs(db, paths))

    def may_be_stale(self) -> bool:
        return bool(self._history.running())

    def answer(self, request: Request[Reply]) -> Reply:
        if messages.name_of(type(request)) not in self._router.kinds:
            raise no_daemon(self._paths)
        with closing(Loop()) as loop:
            return loop.run(self._router.answer(self._caller, request))

    def survey(self, queues: list[str], *, whole: bool) -> Steps[dict[str, Survey]]:
        yield None
        found = (self._config.queues[name] for name in queues)
        return {queue.name: survey.from_disk(queue) for queue in found if not queue.path_fault}

    def until_taken(self, drops: list[Drop], *, cancel: bool) -> Coroutine:
        raise NoDaemon(f'"{drops[0][1]}" is yet to be taken: {no_daemon(self._paths)}')
