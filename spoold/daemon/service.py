"""The daemon's life: start, turn after turn, signals, and the end."""

import gc
import os
import signal
import socket
from collections import Counter
from contextlib import suppress

from spoold import __version__
from spoold.config import last_good
from spoold.config.file import DEFAULT_QUEUE, Config
from spoold.config.paths import Paths
from spoold.daemon import boot, shutdown, startup
from spoold.daemon.api.server import ApiServer
from spoold.daemon.reloading import Reloader
from spoold.daemon.systemd import Systemd
from spoold.daemon.wiring import Parts
from spoold.errors import BadConfig, Refusal
from spoold.model.task import FAILURES, State
from spoold.process import helpers
from spoold.reporting import journal, text
from spoold.reporting.health import Health
from spoold.scheduler.dispatcher import STATE
from spoold.store.database import Database, Unavailable
from spoold.store.history import History
from spoold.system.loop import Coroutine, Loop, Steps

_PATROL = 3.0
_STATUS_LAG = 0.2
_LOG_RETRY, _LOG_PATIENCE = 0.01, 2.0  # for a log whose reader is behind: in a turn, and at exit
_LAST_ANSWERS = 3  # turns that a stop gives to commands that wait for the last results


def serve(paths: Paths, slots: int | None) -> None:
    open_files = startup.settle_process()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
        signal.signal(number, lambda *_: os._exit(0))  # nothing needs finishing yet
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    loop = Loop()
    helpers.prepare()
    systemd = Systemd(loop)
    try:
        config, mistake = last_good.load_or_fall_back(paths, slots)
        lock, db, listener = startup.establish(paths, loop, systemd)
        os.chdir("/")
        Service(loop, db, paths, config, systemd, slots, open_files).run(listener, mistake)
        db.close()
        lock.release()
    finally:
        journal.flush(_LOG_PATIENCE)
    startup.close_sockets()


class Service:
    """Drives the loop, and answers signals and systemd.

    It ends in one of two ways. A stop starts nothing more, and lasts until the running tasks have
    ended. A handover exits at once, and leaves them to the next daemon.
    """

    def __init__(
        self,
        loop: Loop,
        db: Database,
        paths: Paths,
        config: Config,
        systemd: Systemd,
        slots: int | None,
        open_files: int,
    ) -> None:
        self._loop = loop
        self._db = db
        self._paths = paths
        self._systemd = systemd
        self._health = Health()
        self._parts = Parts(loop, db, paths, config, self._health, open_files, self._reload)
        self._dispatcher = self._parts.dispatcher
        self._queues = self._parts.queues
        self._reloader = Reloader(loop, paths, slots, self._queues, self._parts.configure)
        self._interrupted = False
        self._handing_over = False
        self._status_due = False

    def run(self, listener: socket.socket, mistake: BadConfig | None) -> None:
        """Serve until the end. `mistake` is why it starts on the last good config, if it does."""
        if mistake:  # nobody may be there to see it, as somebody is at a reload
            self._report_mistake(mistake, alert=DEFAULT_QUEUE)
        last_good.store(self._paths, self._queues.config)
        loop = self._loop
        loop.on_signal(signal.SIGTERM, self._terminate)
        loop.on_signal(signal.SIGINT, self._interrupt)
        loop.on_signal(signal.SIGHUP, lambda: loop.begin(self._reload_on_signal()))
        loop.on_signal(signal.SIGUSR2, self._hand_over)
        if self._systemd.is_listening:
            loop.begin(boot.hold_backlog(loop, self._queues, self._dispatcher.wake))
        self._parts.configure(self._queues.config)
        self._reloader.await_hung_paths()
        self._dispatcher.recover()
        server = ApiServer(loop, listener, self._parts.router, self._health)
        loop.begin(server.keep_listening(self._paths.socket, self._db))
        loop.call_later(_PATROL, self._patrol)
        gc.freeze()
        journal.info(f"spoold {__version__} is ready: {self._summary()}")
        self._show_status()
        self._systemd.ready()
        while not self._handing_over and not self._is_drained():
            self._turn()
        self._parts.output_log.close()
        if self._handing_over:
            self._parts.spools.hand_over()
        else:
            for _ in range(_LAST_ANSWERS):
                self._turn(timeout=0)
            with suppress(OSError):  # its absence tells commands that no daemon is on its way
                os.unlink(self._paths.socket)
            self._parts.local.close()
            self._parts.spools.close()
            journal.info("stopped")

    def _turn(self, timeout: float = _PATROL) -> None:
        if not journal.flush():
            timeout = min(timeout, _LOG_RETRY)
        try:
            self._loop.turn(0 if self._dispatcher.has_work else timeout)
        except Unavailable as error:
            self._health.report(STATE, str(error))
        if self._dispatcher.has_work and not self._handing_over:
            self._dispatcher.turn()
            if self._systemd.is_listening and not self._status_due:
                self._status_due = True
                self._loop.call_later(_STATUS_LAG, self._show_status)

    def _is_drained(self) -> bool:
        return self._queues.stopping and self._parts.local.is_drained()

    def _reload(self) -> Steps[list[str]]:
        """Put the config in force again, and return the troubles that it leaves."""
        if self._queues.stopping:
            raise Refusal("the daemon is stopping.")
        self._systemd.reloading()
        try:
            yield from self._reloader.reload()
        except BadConfig as mistake:
            self._report_mistake(mistake)
            raise
        else:
            self._health.clear("config")
            last_good.store(self._paths, self._queues.config)
            journal.info(f"reloaded: {self._summary()}")
            return self._health.troubles()
        finally:
            self._show_status()
            if not self._queues.stopping:
                self._systemd.ready()

    def _report_mistake(self, mistake: BadConfig, alert: str | None = None) -> None:
        self._health.report("config", f"the old config stays in force: {mistake}", queue=alert)

    def _reload_on_signal(self) -> Coroutine:
        with suppress(Refusal):
            yield from self._reload()

    def _terminate(self) -> None:
        if self._interrupted:
            self._interrupt()
        elif not self._queues.stopping:
            grace = self._queues.config.stop_timeout
            self._stop(grace, f"running tasks get {text.duration(grace)} to end")
            if self._systemd.is_listening:
                self._loop.begin(shutdown.bound_drain(self._loop, self._parts.local.drain))

    def _interrupt(self) -> None:
        if self._interrupted:
            self._stop(0, "running tasks get KILL", kill=True)
        else:
            self._interrupted = True
            self._stop(0, "running tasks get TERM; interrupt again for KILL")

    def _stop(self, grace: float, how: str, kill: bool = False) -> None:
        journal.info(f"stopping: {how}")
        self._queues.stopping = True
        self._parts.spools.stop_taking()
        self._systemd.stopping()
        self._systemd.extend_timeout()
        self._parts.local.drain(grace, kill)

    def _hand_over(self) -> None:
        journal.info("exiting at once: the next daemon adopts the running tasks")
        self._handing_over = True

    def _patrol(self) -> None:
        self._loop.call_later(_PATROL, self._patrol)
        self._health.expire()
        self._dispatcher.wake()  # the clock may have been set
        if self._queues.stopping:
            self._systemd.extend_timeout()
        else:
            self._parts.patrol()

    def _summary(self) -> str:
        queues = self._queues
        return "; ".join(
            f"queue {name} has {text.count(queues.slots(name), 'slot')} and "
            + (f"watches {queue.spool}" if queue.spool else "no spool")
            for name, queue in queues.config.queues.items()
        )

    def _show_status(self) -> None:
        self._status_due = False
        tally = sum(History(self._db, 0).tallies().values(), Counter[str]())
        failed = sum(tally[state] for state in FAILURES)
        counts = f"{tally[State.RUNNING]} running, {tally[State.QUEUED]} queued, {failed} failed"
        self._systemd.status("; ".join([counts, *self._health.troubles()[:1]]))
