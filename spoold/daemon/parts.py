"""The parts of a running daemon, and how they are wired."""

from spoold.backends.interface import Backend
from spoold.backends.kinds import make_backends
from spoold.backends.lock_files import LockFiles
from spoold.config.file import Config, Queue
from spoold.config.paths import Paths
from spoold.daemon import event_log
from spoold.daemon.alerts import Alerts
from spoold.daemon.inbox import Inbox
from spoold.daemon.lending import Lending
from spoold.daemon.pruning import Pruning
from spoold.daemon.queues import Queues
from spoold.daemon.waits import Waits
from spoold.intake.spools import Spools
from spoold.journal import Health
from spoold.loop import Loop
from spoold.model.options import Settings
from spoold.scheduler.launcher import Launcher
from spoold.store.database import Database
from spoold.store.ledger import Ledger
from spoold.store.tasks import Event


class Parts:
    def __init__(
        self, loop: Loop, db: Database, paths: Paths, config: Config, open_files: int
    ) -> None:
        self.loop = loop
        self.db = db
        self.paths = paths
        self.health = Health()
        self.inbox = Inbox()
        self.ledger = Ledger(db, self._tell)
        self.queues = Queues(db, config)
        self.launcher = Launcher(paths)
        self.backends: dict[str, Backend] = make_backends(
            loop, paths, self.inbox.report, self.health, open_files
        )
        self.spools = Spools(loop, self.ledger, self.check, self.health)
        self.lending = Lending(loop, self.ledger, self.inbox, LockFiles(paths.handles))
        self.waits = Waits(loop, self.ledger, self.inbox, self.queues)
        self.alerts = Alerts(db, paths, self.queues, self.launcher, self.backends["local"])
        self.pruning = Pruning(db, paths, self.queues, self.waits)

    def check(self, queue: Queue, options: Settings) -> None:
        self.backends[queue.backend].check(queue, options)

    def _tell(self, event: Event) -> None:
        event_log.record(event)
        if event.what == "ended":
            self.waits.ended(event.task)
        if not event.task.attempts:  # the dispatcher knows of all that comes of an attempt
            self.inbox.stir()
