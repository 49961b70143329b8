"""The daemon's end of the guard: starting or adopting it, and telling it the spools."""

import os
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress

from spoold import channel, journal
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.health import Health
from spoold.intake.guard import Protection, server
from spoold.loop import Loop

_COMMAND = [sys.executable, "-I", "-S", "-Xutf8", f"{os.path.dirname(__file__)}/__main__.py"]
_PATIENCE = 10.0  # for its start: one that has stalled is dead within two seconds
_SUBJECT = "the guard of the spools"
_UNGUARDED = "A script whose name is written again before it is taken may be lost."
_TOO_OFTEN = 60.0  # for three deaths
_PROTECTIONS: dict[bytes, Protection] = {server.FULL: "full", server.PARTIAL: "partial"}


class Guard:
    """Keeps a guard running, and knows how well that protects each spool."""

    def __init__(self, loop: Loop, paths: Paths, health: Health) -> None:
        self._loop = loop
        self._path = f"{paths.state}/guard.sock"
        self._log = paths.runner_log
        self._health = health
        self._socket: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._deaths: deque[float] = deque(maxlen=3)
        self._orders: dict[int, bytes] = {}  # by the descriptor of each spool
        self._answers: dict[int, bytes] = {}
        self._bypasses: dict[int, int | None] = {}

    def protection(self, spool: int) -> Protection:
        return _PROTECTIONS.get(self._answers.get(spool, server.NONE), "none")

    def add(self, spool: int, is_local: bool) -> None:
        """Have a spool guarded: at once if there is a guard, and else at the next `ensure`."""
        self._orders[spool] = server.ADD if is_local else server.ADD_REMOTE
        self._answers[spool] = self._ask(self._orders[spool], spool)

    def bypass(self, spool: int) -> int | None:
        """Return a descriptor of a spool through which files open without asking the guard."""
        if spool not in self._bypasses and self.protection(spool) == "full":
            self._bypasses[spool] = None
            self._ask(server.BYPASS, spool)
        return self._bypasses.get(spool)

    def remove(self, spool: int) -> None:
        if self._orders.pop(spool, None):
            self._answers.pop(spool, None)
            self._close_bypass(spool)
            self._ask(server.REMOVE, spool)

    def ensure(self) -> None:
        """Adopt the guard that an earlier daemon left, or else start one."""
        if self._socket or not self._orders:
            return
        try:
            if not self._connect():
                self._start()
        except OSError as error:
            message = f"it cannot be started: {error}. {_UNGUARDED}"
            self._health.report(_SUBJECT, message, queue=DEFAULT_QUEUE)
            return
        self._health.clear(_SUBJECT)
        self._answers = {spool: self._ask(order, spool) for spool, order in self._orders.items()}
        self._ask(server.REMOVE_OTHERS)

    def close(self) -> None:
        """End the guard, and wait until it is gone."""
        self._orders = {}
        self._ask(server.QUIT)
        with suppress(OSError):
            os.unlink(self._path)

    def _connect(self) -> bool:
        try:
            self._socket = channel.connect(self._path)
            self._socket.settimeout(_PATIENCE)
            greeting = self._socket.recv(len(server.GREETING))
        except OSError:
            greeting = b""
        if self._socket and greeting == server.GREETING:
            self._loop.watch(self._socket.fileno(), self._notice_end)
            return True
        self._ask(server.QUIT)  # it is of another version
        return False

    def _start(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        # Not our stderr: it outlives us, and would hold open a pipe that someone waits on.
        with channel.listen(self._path) as listener, open(self._log, "ab") as log:
            self._process = subprocess.Popen(
                [*_COMMAND, self._path],
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env={},
                start_new_session=True,  # out of reach of Ctrl-C
            )
        if not self._connect():
            raise OSError(f"see {self._log}")

    def _ask(self, order: bytes, *fds: int) -> bytes:
        answer = b""
        if self._socket:
            with suppress(OSError):
                socket.send_fds(self._socket, [order], fds)
                answer, received, _, _ = socket.recv_fds(self._socket, 1, 1)
                for bypass in received:
                    os.set_inheritable(bypass, False)
                    self._bypasses[fds[0]] = bypass
            if not answer:
                self._disconnect()
        return answer

    def _notice_end(self) -> None:
        """Start a guard again at once; but leave one that keeps dying to the patrol, and say so."""
        if self._ask(server.REMOVE_OTHERS):
            return
        self._deaths.append(now := time.monotonic())
        if len(self._deaths) == self._deaths.maxlen and now - self._deaths[0] < _TOO_OFTEN:
            message = f"it keeps dying or stalling; see {self._log}. {_UNGUARDED}"
            self._health.report(f"running {_SUBJECT}", message, _TOO_OFTEN, queue=DEFAULT_QUEUE)
        else:
            journal.warning(f"{_SUBJECT} has died or stalled, and is started again")
            self.ensure()

    def _close_bypass(self, spool: int) -> None:
        if (bypass := self._bypasses.pop(spool, None)) is not None:
            os.close(bypass)

    def _disconnect(self) -> None:
        for spool in list(self._bypasses):
            self._close_bypass(spool)
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
        if self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._socket, self._process, self._answers = None, None, {}
