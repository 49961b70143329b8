"""Answering the requests that read and remove output."""

from spoold.config.paths import Paths
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import Answering, Router
from spoold.errors import WrongUsage
from spoold.protocol.output import Output, Piece, Prune, Pruned
from spoold.runner import output
from spoold.scheduler.core import Scheduler
from spoold.scheduler.pruning import Pruning
from spoold.store.database import Database
from spoold.store.history import History

_PIECE = 256 << 10


class Outputs:
    """Reads output. It needs only the state on disk, so it also answers while no daemon runs."""

    def __init__(self, db: Database, paths: Paths) -> None:
        self._db = db
        self._paths = paths

    def register(self, router: Router) -> None:
        router.add(Output, self._piece)

    def _piece(self, caller: Caller, request: Output) -> Piece:
        if request.stream not in output.STREAMS:
            raise WrongUsage(f'there is no stream "{request.stream}".')
        task = History(self._db, caller.viewer).task(request.id)
        directory = self._paths.output_of_attempt(task.id, request.attempt)
        data, offset = output.read(directory, request.stream, max(request.offset, 0), _PIECE)
        return Piece(offset, data)


class Pruner:
    def __init__(self, scheduler: Scheduler, pruning: Pruning) -> None:
        self._scheduler = scheduler
        self._pruning = pruning

    def register(self, router: Router) -> None:
        router.add(Prune, self._prune)

    def _prune(self, caller: Caller, request: Prune) -> Answering[Pruned]:
        access.require_admin(caller)
        configured = self._scheduler.queues.config.queues
        History(self._scheduler.db, 0).require_queue(request.queue, configured)
        return Pruned((yield from self._pruning.prune(request.older_than, request.queue)))
