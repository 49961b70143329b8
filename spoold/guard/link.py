"""The daemon's end of the guard: starting it, telling it the spools, and reporting its lapses."""

import os
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.guard import Protection, copies, server
from spoold.process import helpers
from spoold.reporting import journal
from spoold.reporting.health import Health
from spoold.system import channel
from spoold.system.loop import Loop, Timer

_PATIENCE = 10.0  # for its start: one that has stalled is dead within two seconds
_CHECKED_WITHIN = 0.05  # of a write
_SUBJECT = "the guard of the spools"
_UNGUARDED = "A file whose name is written again before it is taken may be lost."
_TOO_OFTEN = 60.0  # for three deaths
_PROTECTIONS: dict[bytes, Protection] = {server.FULL: "full", server.PARTIAL: "partial"}


class _Leaving(NamedTuple):
    """A local spool that was removed in this turn of the loop, and is still guarded."""

    number: int
    bypass: int | None
    skipped: bytes | None


class Guard:
    """Keeps a guard running. Spools are known here by their descriptors.

    A spool that was written stays in `_written` until the guard has said that all is safe. If the
    guard is gone before that, the spool gets one record of a lapse, which becomes a rejected task.
    Nothing here waits for a file system that is not local.
    """

    def __init__(
        self, loop: Loop, paths: Paths, health: Health, read_events: Callable[[], None]
    ) -> None:
        """`read_events` has `note_write` called for every write so far."""
        self._loop = loop
        self._path = f"{paths.state}/guard.sock"
        self._log = paths.runner_log
        self._health = health
        self._read_events = read_events
        self._socket: socket.socket | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._deaths: deque[float] = deque(maxlen=3)
        self._is_local: dict[int, bool] = {}
        self._skipped: dict[int, bytes] = {}  # for each hot folder, its `done` and `failed`
        self._bypasses: dict[int, int] = {}
        self._numbers: dict[int, int] = {}  # by which the guard knows the spools
        self._fresh_numbers = count()
        self._leaving: dict[tuple[int, int], _Leaving] = {}  # by device and inode
        self._written: set[int] = set()
        self._reported: set[int] | None = None  # during a lapse, the spools that know of it
        self._check: Timer | None = None

    def add(self, spool: int, is_local: bool) -> None:
        """Have a spool guarded: at once if there is a guard, and else at the next `ensure`."""
        self._is_local[spool] = is_local
        if is_local and (leaving := self._leaving.pop(_inode(spool), None)):
            if leaving.skipped == self._skipped.get(spool):
                self._numbers[spool] = leaving.number
                if leaving.bypass is not None:
                    self._bypasses[spool] = leaving.bypass
                return
            self._let_go(leaving)
        self._numbers[spool] = next(self._fresh_numbers)
        if spool in self._skipped:
            self._ask(server.ADD_HOT, spool, self._skipped[spool])
        else:
            self._ask(server.ADD if is_local else server.ADD_REMOTE, spool)

    def add_hot_folder(self, spool: int, skipped: set[str]) -> None:
        self._skipped[spool] = os.fsencode("\0".join(skipped))
        self.add(spool, is_local=True)

    def remove(self, spool: int) -> None:
        """Let a spool go, unless it is added again in this turn, as when its queue is renamed."""
        skipped = self._skipped.pop(spool, None)
        if spool not in self._is_local:
            return
        self._written.discard(spool)
        leaving = _Leaving(self._numbers.pop(spool), self._bypasses.pop(spool, None), skipped)
        if self._is_local.pop(spool) and self._socket and _inode(spool) not in self._leaving:
            self._leaving[_inode(spool)] = leaving
            self._loop.call_later(0, self._let_all_go)
        else:
            self._let_go(leaving)

    def bypass(self, spool: int) -> int | None:
        """Return a descriptor of a spool through which files open without asking the guard."""
        return self._bypasses.get(spool)

    def protection(self, spool: int) -> Protection:
        if self._reported is None:  # the first spool may have been added in this very turn
            self.ensure()
        return _PROTECTIONS.get(self._ask(server.ASK, spool), "none")

    def catch_up(self) -> None:
        """Return once the guard has dealt with every write so far."""
        self._ask(server.ASK)

    def note_write(self, spool: int) -> None:
        if spool not in self._written and spool in self._is_local:
            self._written.add(spool)
            self._check_soon()

    def ensure(self) -> None:
        """Start a guard, unless ours is running. It relieves any that an earlier daemon left."""
        if self._socket or not self._is_local:
            return
        try:
            self._start()
        except OSError as error:
            self._disconnect()
            message = f"it cannot be started: {error}. {_UNGUARDED}"
            self._health.report(_SUBJECT, message, queue=DEFAULT_QUEUE)
            return
        self._health.clear(_SUBJECT)
        if self._reported is not None:
            self._read_events()
            self._report_lapse()
            self._reported = None

    def close(self) -> None:
        """End the guard, and wait until it is gone."""
        self._is_local, self._written = {}, set()
        if self._socket:
            _dismiss(self._socket)
        self._disconnect()
        with suppress(OSError):
            os.unlink(self._path)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # Not our stderr: it outlives us, and would hold open a pipe that someone waits on.
        with channel.listen(self._path) as listener, open(self._log, "ab") as log:
            return subprocess.Popen(
                [*server.COMMAND, self._path],
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env={},
                start_new_session=True,  # out of reach of Ctrl-C
            )

    def _start(self) -> None:
        earlier = None
        with suppress(OSError):
            earlier = channel.connect(self._path)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._process = helpers.apart(self._spawn)
        self._socket = channel.connect(self._path)
        self._socket.settimeout(_PATIENCE)
        self._loop.watch(self._socket.fileno(), self.catch_up)  # which notices its end
        if earlier:  # ours holds the writers back until that one has gone, so there is no gap
            self._ask(server.STAND_BY)
        for spool, is_local in self._is_local.items():
            self.add(spool, is_local)
        if earlier and self._socket:
            with earlier:
                _dismiss(earlier)
            self._ask(server.TAKE_OVER)
        if not self._socket:
            raise OSError(f"see {self._log}")

    def _let_all_go(self) -> None:
        while self._leaving:
            self._let_go(self._leaving.popitem()[1])

    def _let_go(self, leaving: _Leaving) -> None:
        self._ask(server.REMOVE, number=leaving.number)
        if leaving.bypass is not None:
            os.close(leaving.bypass)

    def _ask(self, order: bytes, spool: int = -1, more: bytes = b"", number: int = -1) -> bytes:
        """Give an order, and return the spool's protection."""
        if not self._socket:
            return server.NONE
        try:
            fds = [spool] if order in (server.ADD, server.ADD_REMOTE, server.ADD_HOT) else []
            message = server.ORDER.pack(order, self._numbers.get(spool, number)) + more
            socket.send_fds(self._socket, [message], fds)
            answer, received, _, _ = socket.recv_fds(self._socket, server.ANSWER.size, 1)
            protection, is_safe = server.ANSWER.unpack(answer)
        except (OSError, struct.error):
            self._disconnect()
            self._loop.call_later(0, self._restart)
            return server.NONE
        for bypass in received:
            os.set_inheritable(bypass, False)
            self._bypasses[spool] = bypass
        if is_safe and self._reported is None:
            self._written.clear()
        return bytes(protection)

    def _check_soon(self) -> None:
        def check() -> None:
            self._check = None
            self.catch_up()
            if self._reported is not None:
                self._report_lapse()
            elif self._written:
                self._check_soon()

        self._check = self._check or self._loop.call_later(_CHECKED_WITHIN, check)

    def _report_lapse(self) -> None:
        assert self._reported is not None
        for spool in self._written - self._reported:
            if self._is_local[spool]:
                copies.record_lapse(spool)
            else:
                threading.Thread(target=_record_lapse, args=[os.dup(spool)], daemon=True).start()
        self._reported |= self._written
        self._written = set()

    def _restart(self) -> None:
        """Start a guard again at once; but leave one that keeps dying to the patrol, and say so."""
        self._deaths.append(now := time.monotonic())
        if len(self._deaths) == self._deaths.maxlen and now - self._deaths[0] < _TOO_OFTEN:
            message = f"it keeps dying or stalling; see {self._log}. {_UNGUARDED}"
            self._health.report(f"running {_SUBJECT}", message, _TOO_OFTEN, queue=DEFAULT_QUEUE)
        else:
            journal.warning(f"{_SUBJECT} has died or stalled, and is started again")
            self.ensure()

    def _disconnect(self) -> None:
        while self._bypasses:
            os.close(self._bypasses.popitem()[1])
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
        if self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._socket, self._process, self._reported = None, None, self._reported or set()
        self._let_all_go()


def _inode(fd: int) -> tuple[int, int]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino


def _dismiss(guard: socket.socket) -> None:
    """Tell a guard to quit, and wait until it has."""
    with suppress(OSError):
        guard.settimeout(_PATIENCE)
        guard.send(server.QUIT)
        while guard.recv(64):
            pass


def _record_lapse(spool: int) -> None:
    copies.record_lapse(spool)
    os.close(spool)
