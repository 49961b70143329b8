"""Making the parts of a running daemon, and giving each just what it uses."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from spoold.alerts import Alerts
from spoold.backends.borrowed import BorrowedBackend
from spoold.backends.kinds import make_backends
from spoold.backends.lock_files import LockFiles
from spoold.config.file import Config, Queue
from spoold.config.paths import Paths
from spoold.daemon import event_log
from spoold.daemon.api.control import Control
from spoold.daemon.api.jobs import JobReports, JobSubmission
from spoold.daemon.api.lookup import Lookup
from spoold.daemon.api.output import Following, Outputs, Pruner
from spoold.daemon.api.reports import Present, Reports
from spoold.daemon.api.router import Router
from spoold.daemon.api.slots import Lending
from spoold.daemon.api.submission import Submission
from spoold.daemon.api.waiting import Enclosure, Waiting
from spoold.intake.spools import Spools
from spoold.jobs.calendar import Calendar
from spoold.jobs.watch import JobWatch
from spoold.model.launch import Result
from spoold.model.options import Settings
from spoold.output.followers import Followers
from spoold.output.limit import OutputLimit
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler
from spoold.scheduler.dispatcher import Dispatcher
from spoold.scheduler.launcher import Launcher
from spoold.scheduler.logins import Logins
from spoold.scheduler.pruning import Pruning
from spoold.store.database import Database
from spoold.system.loop import Loop, Steps


class Wired(NamedTuple):
    """The parts that the service drives itself. The others are driven by the loop."""

    scheduler: Scheduler
    dispatcher: Dispatcher
    spools: Spools
    calendar: Calendar
    job_watch: JobWatch
    router: Router


def wire(
    loop: Loop,
    db: Database,
    paths: Paths,
    config: Config,
    health: Health,
    open_files: int,
    reload: Callable[[], Steps[list[str]]],
) -> Wired:
    results: dict[str, Result] = {}
    backends = make_backends(loop, paths, results.setdefault, health, open_files)
    borrowed = BorrowedBackend(loop, LockFiles(paths.handles), results.setdefault)

    def check(queue: Queue, options: Settings) -> None:
        backends[queue.backend].check(queue, options)

    scheduler = Scheduler(db, config)
    scheduler.observe(partial(event_log.observe, db))
    launcher = Launcher(paths, Logins(loop, health, open_files))
    dispatcher = Dispatcher(loop, scheduler, launcher, health, backends, borrowed, results)
    Alerts(loop, scheduler, paths, health)
    job_watch = JobWatch(loop, scheduler, health)
    calendar = Calendar(loop, scheduler, check, job_watch.why_skipped)
    pruning = Pruning(loop, scheduler, paths)
    spools = Spools(loop, scheduler, check, health, paths)

    enclosure = Enclosure(scheduler, dispatcher.enclosing, borrowed)
    lookup = Lookup(scheduler, spools)
    present = Present(health.troubles, lookup.surveys, dispatcher.describe, is_live=True)
    followers = Followers(loop, paths)
    scheduler.observe(followers.observe)
    output_limit = OutputLimit(
        loop, db, paths, health, lambda: scheduler.queues.config, followers.being_relayed
    )
    scheduler.observe(output_limit.count, "deferred", "ended")
    router = Router(
        lookup,
        Submission(scheduler, spools, check),
        Control(scheduler, dispatcher.end_now, reload, borrowed.outlast_reuse),
        Waiting(loop, scheduler, enclosure, spools),
        Lending(scheduler, borrowed, backends, enclosure),
        Reports(scheduler, paths, present),
        JobReports(scheduler),
        JobSubmission(scheduler, calendar),
        Outputs(db, paths, Following(followers, enclosure, scheduler.waits)),
        Pruner(scheduler, pruning),
    )
    return Wired(scheduler, dispatcher, spools, calendar, job_watch, router)
