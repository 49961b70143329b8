"""Answering from the state on disk, while no daemon runs."""

from spoold.channel import Head
from spoold.config import file
from spoold.config.paths import Paths
from spoold.daemon.api import finding
from spoold.daemon.api.reports import Reports, Survey
from spoold.daemon.queues import Queues
from spoold.errors import BadConfig, NoDaemon
from spoold.intake import directory
from spoold.protocol import messages
from spoold.protocol.client import no_daemon
from spoold.protocol.messages import Request
from spoold.store import migrations
from spoold.store.history import History


class Offline:
    def __init__(self, paths: Paths) -> None:
        db = migrations.open_to_read(paths)
        if not db:
            raise no_daemon(paths)
        self._paths = paths
        self._troubles = []
        try:
            self._config = file.read(paths)
        except BadConfig as mistake:  # which may be just why the daemon is down
            self._config = file.default(paths)
            self._troubles = [str(mistake)]
        self._history = History(db, 0)  # whoever can read the state can read all of it
        self._reports = Reports(self._history, Queues(db, self._config), paths, live=None)

    def may_be_stale(self) -> bool:
        return bool(self._history.running())

    def answer(self, request: Request) -> tuple[Head, bytes]:
        match request:
            case messages.Status():
                status = self._reports.status(request, self._surveys(None))
                return status | {"troubles": self._troubles}, b""
            case messages.Find(patterns, queue):
                ids = [each for pattern in patterns for each in self._find(pattern, queue)]
                return {"ids": ids, "drops": [], "mark": 0}, b""
        if answer := self._reports.answer(request):
            return answer
        raise no_daemon(self._paths)

    def _find(self, pattern: str, queue: str | None) -> list[int]:
        ids, drops = finding.find(pattern, queue, self._history, self._surveys(queue))
        if drops:
            raise NoDaemon(f'"{drops[0][1]}" is yet to be taken: {no_daemon(self._paths)}')
        return ids

    def _surveys(self, only: str | None) -> dict[str, Survey]:
        queues = [q for q in self._config.queues.values() if only in (None, q.name)]
        return {queue.name: Survey(*directory.survey(queue)) for queue in queues}
