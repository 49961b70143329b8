"""The daemon's life: start, turn after turn, signals, and the end."""

import gc
import os
import signal
import socket
import time
from collections import Counter
from contextlib import suppress

from spoold import __version__, journal, text
from spoold.config import file
from spoold.config.file import Config
from spoold.config.paths import Paths
from spoold.daemon import startup
from spoold.daemon.api.router import Requests
from spoold.daemon.api.server import Server
from spoold.daemon.dispatcher import STATE, Dispatcher
from spoold.daemon.parts import Parts
from spoold.daemon.systemd import Systemd
from spoold.errors import BadConfig, Refusal
from spoold.loop import Coroutine, Loop
from spoold.model.task import FAILURES, State
from spoold.store.database import Unavailable
from spoold.store.history import History

_PATROL = 3.0
_STATUS_LAG = 0.2
_LAST_ANSWERS = 3  # turns that a stop gives to commands that wait for the last results


def serve(paths: Paths, slots: int | None) -> None:
    open_files = startup.settle_process()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
        signal.signal(number, lambda *_: os._exit(0))  # nothing needs finishing yet
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    loop = Loop()
    systemd = Systemd(loop)
    try:
        config = file.load(paths, slots)
        lock, db, listener = startup.establish(paths, config, loop, systemd)
        os.chdir("/")
        Service(Parts(loop, db, paths, config, open_files), systemd, slots).run(listener)
        db.close()
        lock.release()
    finally:
        journal.flush()


class Service:
    def __init__(self, parts: Parts, systemd: Systemd, slots: int | None) -> None:
        self._parts = parts
        self._loop = parts.loop
        self._systemd = systemd
        self._slots = slots
        self._dispatcher = Dispatcher(parts)
        self._interrupted = False
        self._handing_over = False
        self._status_due = False

    def run(self, listener: socket.socket) -> None:
        parts, loop = self._parts, self._loop
        loop.on_signal(signal.SIGTERM, self._terminate)
        loop.on_signal(signal.SIGINT, self._interrupt)
        loop.on_signal(signal.SIGHUP, self._hang_up)
        loop.on_signal(signal.SIGUSR2, self._hand_over)
        self._configure(parts.queues.config)
        self._dispatcher.recover()
        Server(loop, listener, Requests(parts, self._reload).handle)
        loop.begin(self._keep_pruning())
        loop.call_later(_PATROL, self._patrol)
        gc.freeze()
        journal.info(f"spoold {__version__} is ready: {self._summary()}")
        self._show_status()
        self._systemd.ready()
        while not self._handing_over and not self._is_drained():
            self._turn()
        if not self._handing_over:
            for _ in range(_LAST_ANSWERS):
                self._turn(timeout=0)
            with suppress(OSError):  # its absence tells commands that no daemon is on its way
                os.unlink(parts.paths.socket)
            for backend in parts.backends.values():
                backend.close()
            journal.info("stopped")

    def _turn(self, timeout: float = _PATROL) -> None:
        journal.flush()
        try:
            self._loop.turn(0 if self._dispatcher.has_work else timeout)
        except Unavailable as error:
            self._parts.health.report(STATE, str(error))
        if self._dispatcher.has_work and not self._handing_over:
            self._dispatcher.turn()
            if self._systemd.is_listening and not self._status_due:
                self._status_due = True
                self._loop.call_later(_STATUS_LAG, self._show_status)

    def _is_drained(self) -> bool:
        parts = self._parts
        return parts.queues.stopping and all(each.is_drained() for each in parts.backends.values())

    def _configure(self, config: Config) -> None:
        parts = self._parts
        parts.spools.configure(config.queues)
        parts.queues.config = config
        parts.ledger.rows.alerting = {name for name, q in config.queues.items() if q.on_failure}
        with suppress(Unavailable):  # they are ignored while the config differs, stored or not
            parts.queues.drop_outdated()
        parts.inbox.stir()

    def _reload(self) -> None:
        if self._parts.queues.stopping:
            raise Refusal("the daemon is stopping.")
        self._systemd.reloading()
        try:
            self._configure(file.load(self._parts.paths, self._slots))
        except BadConfig as mistake:
            self._parts.health.report("reload", f"the old config stays in force: {mistake}")
            raise
        else:
            self._parts.health.clear("reload")
            journal.info(f"reloaded: {self._summary()}")
        finally:
            self._show_status()
            self._systemd.ready()

    def _hang_up(self) -> None:
        with suppress(Refusal):
            self._reload()

    def _terminate(self) -> None:
        if self._interrupted:
            self._interrupt()
        elif not self._parts.queues.stopping:
            grace = self._parts.queues.config.stop_timeout
            self._stop(grace, f"running tasks get {text.duration(grace)} to end")

    def _interrupt(self) -> None:
        if self._interrupted:
            self._stop(0, "running tasks get KILL", kill=True)
        else:
            self._interrupted = True
            self._stop(0, "running tasks get TERM; interrupt again for KILL")

    def _stop(self, grace: float, how: str, kill: bool = False) -> None:
        parts = self._parts
        journal.info(f"stopping: {how}")
        parts.queues.stopping = True
        parts.spools.stop_taking()
        self._systemd.stopping()
        self._systemd.not_done_yet()
        for backend in parts.backends.values():
            backend.drain(grace, kill)

    def _hand_over(self) -> None:
        journal.info("exiting at once: the next daemon adopts the running tasks")
        self._handing_over = True

    def _patrol(self) -> None:
        self._loop.call_later(_PATROL, self._patrol)
        self._parts.health.expire()
        self._parts.inbox.stir()  # the clock may have been set
        if self._parts.queues.stopping:
            self._systemd.not_done_yet()
        else:
            self._parts.spools.patrol()

    def _keep_pruning(self) -> Coroutine:
        pruning = self._parts.pruning
        while True:
            last = time.monotonic()
            yield lambda: time.monotonic() - last > pruning.interval  # noqa: B023
            with suppress(Unavailable):  # the dispatcher reports the disk's troubles
                yield from pruning.prune(None, None)

    def _summary(self) -> str:
        queues = self._parts.queues
        return "; ".join(
            f"queue {name} has {text.count(queues.slots(queue), 'slot')} and watches {queue.spool}"
            for name, queue in queues.config.queues.items()
        )

    def _show_status(self) -> None:
        self._status_due = False
        tally = sum(History(self._parts.db, 0).tallies().values(), Counter[str]())
        failed = sum(tally[state] for state in FAILURES)
        counts = f"{tally[State.RUNNING]} running, {tally[State.QUEUED]} queued, {failed} failed"
        self._systemd.status("; ".join([counts, *self._parts.health.current()[:1]]))
