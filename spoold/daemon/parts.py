"""The parts of a running daemon, and how they are wired."""

from spoold.backends.interface import Backend
from spoold.backends.kinds import make_backends
from spoold.backends.seats import Seats
from spoold.config.file import Config, Queue
from spoold.config.places import Places
from spoold.daemon import chronicle
from spoold.daemon.alerts import Alerts
from spoold.daemon.inbox import Inbox
from spoold.daemon.jobs import Jobs
from spoold.daemon.lending import Lending
from spoold.daemon.pruning import Pruning
from spoold.daemon.queues import Queues
from spoold.daemon.waits import Waits
from spoold.intake.spools import Spools
from spoold.journal import Troubles
from spoold.loop import Loop
from spoold.model.options import Settings
from spoold.store.database import Database
from spoold.store.ledger import Ledger
from spoold.store.tasks import Event


class Parts:
    def __init__(
        self, loop: Loop, db: Database, places: Places, config: Config, open_files: int
    ) -> None:
        self.loop = loop
        self.db = db
        self.places = places
        self.troubles = Troubles()
        self.inbox = Inbox()
        self.ledger = Ledger(db, self._tell)
        self.queues = Queues(db, config)
        self.jobs = Jobs(places)
        self.backends: dict[str, Backend] = make_backends(
            loop, places, self.inbox.report, self.troubles, open_files
        )
        self.spools = Spools(loop, self.ledger, self.check, self.troubles)
        self.lending = Lending(loop, self.ledger, self.inbox, Seats(places.seats))
        self.waits = Waits(loop, self.ledger, self.inbox, self.queues)
        self.alerts = Alerts(db, places, self.queues, self.jobs, self.backends["local"])
        self.pruning = Pruning(db, places, self.queues, self.waits)

    def check(self, queue: Queue, options: Settings) -> None:
        self.backends[queue.backend].check(queue, options)

    def _tell(self, event: Event) -> None:
        chronicle.record(event)
        if event.what == "ended":
            self.waits.ended(event.task)
        if not event.task.attempts:  # the dispatcher knows of all that comes of an attempt
            self.inbox.stir()
