"""Answering from the state on disk, while no daemon runs."""

from spoold.config import accounts, links, reader
from spoold.config.paths import Paths
from spoold.daemon.api import finding
from spoold.daemon.api.access import Caller
from spoold.daemon.api.jobs import JobReports
from spoold.daemon.api.output import Outputs
from spoold.daemon.api.reports import Present, Reports
from spoold.daemon.api.router import Router, answers
from spoold.errors import BadConfig, NoDaemon
from spoold.intake import survey
from spoold.intake.survey import Survey
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request
from spoold.protocol.queries import Find, Found
from spoold.protocol.transport import no_daemon
from spoold.scheduler.core import Scheduler
from spoold.store import migrations
from spoold.store.history import History
from spoold.system.loop import Steps


class Offline:
    """Answers those requests that only read, within the command's own process."""

    def __init__(self, paths: Paths) -> None:
        db = migrations.open_to_read(paths)
        if not db:
            raise no_daemon(paths)
        self._paths = paths
        troubles = []
        try:
            self._config = links.follow(paths, reader.read(paths))
        except BadConfig as mistake:  # which may be just why the daemon is down
            self._config = reader.default(paths)
            troubles = [str(mistake)]
        for name, queue in self._config.queues.items():
            if queue.path_fault:
                troubles.append(f'queue "{name}": {queue.path_fault}')
        self._caller = Caller(accounts.ourselves(), 0)  # whoever can read the state sees all of it
        self._history = History(db, 0)
        scheduler = Scheduler(db, self._config)
        reports = Reports(scheduler, paths, Present(troubles.copy, self._survey_all))
        self._router = Router(self, reports, JobReports(scheduler), Outputs(db, paths))

    def may_be_stale(self) -> bool:
        return bool(self._history.running())

    def answer(self, request: Request[Reply]) -> Reply:
        if messages.name_of(type(request)) not in self._router.kinds:
            raise no_daemon(self._paths)
        answering = self._router.answer(self._caller, request)
        try:
            while True:
                next(answering)
        except StopIteration as done:
            reply: Reply = done.value
            return reply

    @answers(Find)
    def _find(self, caller: Caller, request: Find) -> Found:
        found, surveys = Found([], [], 0), self._surveys(request.queue)
        for pattern in request.patterns:
            ids, drops = finding.find(pattern, request.queue, self._history, surveys)
            if drops:
                raise NoDaemon(f'"{drops[0][1]}" is yet to be taken: {no_daemon(self._paths)}')
            found.ids.extend(ids)
        return found

    def _survey_all(self, caller: Caller) -> Steps[dict[str, Survey]]:
        yield from ()
        return self._surveys(None)

    def _surveys(self, only: str | None) -> dict[str, Survey]:
        queues = [q for q in self._config.queues.values() if only in (None, q.name)]
        return {queue.name: survey.from_disk(queue) for queue in queues if not queue.path_fault}
