"""Making the parts of a running daemon, and giving each just what it uses."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

from spoold.alerts.alerter import Alerter
from spoold.alerts.outage import Outage
from spoold.backends.borrowed import BorrowedBackend
from spoold.backends.kinds import make_backends
from spoold.backends.local import LocalBackend
from spoold.backends.lock_files import LockFiles
from spoold.config.file import Config, Queue
from spoold.config.paths import Paths
from spoold.daemon import checkup, event_log
from spoold.daemon.api.control import Control
from spoold.daemon.api.jobs import JobReports, JobSubmission
from spoold.daemon.api.lookup import Lookup
from spoold.daemon.api.output import Following, Outputs, Pruner
from spoold.daemon.api.pausing import Pausing
from spoold.daemon.api.reports import Present, Reports
from spoold.daemon.api.router import Router
from spoold.daemon.api.slots import Lending
from spoold.daemon.api.submission import Submission
from spoold.daemon.api.waiting import Enclosure, Waiting
from spoold.daemon.output_log import OutputLog
from spoold.intake.spools import Spools
from spoold.jobs.calendar import Calendar
from spoold.jobs.starvation import Starvation
from spoold.jobs.watch import JobWatch
from spoold.model.launch import Result
from spoold.model.options import Settings
from spoold.output.followers import Followers
from spoold.output.limit import OutputLimit
from spoold.reporting.health import Health
from spoold.scheduler.admission import Admission
from spoold.scheduler.core import Scheduler
from spoold.scheduler.dispatcher import Dispatcher
from spoold.scheduler.launcher import Launcher
from spoold.scheduler.logins import Logins
from spoold.scheduler.pruning import Pruning
from spoold.store import tasks
from spoold.store.database import Database, Unavailable
from spoold.system.loop import Loop, Steps


class Parts:
    """Makes the parts, and gives them each new config.

    It keeps only those that the service drives or that need a config. The loop drives the others.
    """

    def __init__(
        self,
        loop: Loop,
        db: Database,
        paths: Paths,
        config: Config,
        health: Health,
        open_files: int,
        reload: Callable[[], Steps[list[str]]],
    ) -> None:
        self._health = health
        self._faulty: set[str] = set()  # the queues that are reported as out of service
        results: dict[str, Result] = {}
        backends = make_backends(loop, paths, results.setdefault, health, open_files)
        self.local = cast(LocalBackend, backends["local"])  # a stop ends only its attempts
        borrowed = BorrowedBackend(loop, LockFiles(paths.handles), results.setdefault)

        def check(queue: Queue, options: Settings) -> None:
            backends[queue.backend].check(queue, options)

        self._scheduler = scheduler = Scheduler(db, config)
        self.queues = scheduler.queues
        followers = Followers(loop, paths)
        scheduler.observe(followers.observe)
        # In this order, an attempt's output is logged between its start and its end.
        self.output_log = OutputLog(loop, db, paths, followers, lambda: self.queues.config)
        scheduler.observe(self.output_log.observe_end, "deferred", "postponed", "ended")
        scheduler.observe(partial(event_log.observe, db))
        scheduler.observe(self.output_log.observe_start, "started")
        logins = Logins(loop, health, open_files)
        launcher, admission = Launcher(paths, logins), Admission(loop, scheduler, logins, health)
        self.dispatcher = Dispatcher(
            loop, scheduler, launcher, admission, health, backends, borrowed, results
        )
        Alerter(loop, scheduler, paths, health)
        self._outage = Outage(loop, self.queues, paths, health)
        self._starvation = Starvation(scheduler, health)
        self._job_watch = JobWatch(loop, scheduler, health)
        self._calendar = Calendar(loop, scheduler, check, self._job_watch.why_skipped)
        pruning = Pruning(loop, scheduler, paths)
        self.spools = spools = Spools(loop, scheduler, check, health, paths)

        enclosure = Enclosure(scheduler, self.local.enclosing, borrowed)
        lookup = Lookup(scheduler, spools)
        present = Present(health.troubles, lookup.surveys, self.dispatcher.describe, is_live=True)
        output_limit = OutputLimit(
            loop, db, paths, health, lambda: self.queues.config, followers.being_relayed
        )
        scheduler.observe(output_limit.count, "deferred", "ended")
        outlast_reuse = borrowed.outlast_reuse
        self.router = Router(
            lookup,
            Submission(scheduler, spools, check),
            Control(scheduler, self.dispatcher.end_now, reload, outlast_reuse),
            Pausing(loop, scheduler, enclosure, outlast_reuse, self._calendar, self._job_watch),
            Waiting(loop, scheduler, enclosure, spools),
            Lending(scheduler, borrowed, backends, enclosure),
            Reports(scheduler, paths, present),
            JobReports(scheduler),
            JobSubmission(scheduler, self._calendar),
            Outputs(db, paths, Following(followers, enclosure, scheduler.waits)),
            Pruner(scheduler, pruning),
        )

    def configure(self, config: Config) -> None:
        """Put a config in force."""
        self.spools.configure({name: q for name, q in config.queues.items() if not q.fault})
        self.queues.config = config
        self._job_watch.configure()
        self._calendar.configure(config)
        with suppress(Unavailable):  # they are ignored while the config differs, stored or not
            self.queues.drop_outdated()
        self._report_faults()
        self._scheduler.waits.wake_all()
        self.dispatcher.wake()

    def patrol(self) -> None:
        """Look for what no event announces. The service calls this every few seconds."""
        self.spools.patrol()
        self._starvation.look()
        self._outage.look()
        # A missing user may have been made, or stranded tasks cancelled.
        if self._faulty or any(job.fault for job in self.queues.config.jobs.values()):
            self.configure(self.queues.config.with_accounts())

    def _report_faults(self) -> None:
        """Make a trouble of each queue that is out of service, or has left tasks behind."""
        configured = self.queues.config.queues
        faults = {
            name: f"it is out of service: {q.fault}" for name, q in configured.items() if q.fault
        }
        for name, number in tasks.queued_counts(self._scheduler.db).items():
            if name not in configured:
                faults[name] = checkup.stranded(name, number)
        for name in self._faulty - faults.keys():
            self._health.clear(f'the config of queue "{name}"')
        for name, fault in faults.items():
            self._health.report(f'the config of queue "{name}"', fault, queue=name)
        self._faulty = set(faults)
