"""The daemon's end of the guard: starting it, telling it the spools, and reporting its lapses."""

import os
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.guard import Protection, copies, orders
from spoold.process import helpers
from spoold.reporting import journal
from spoold.reporting.health import Health
from spoold.system import channel
from spoold.system.loop import Loop

_PATIENCE = 10.0  # for the guard to start; one that stalls later is killed within two seconds
_CHECK_DELAY = 0.05  # from a write until the guard is asked whether it is safe
_CRASH_LOOP = 60.0  # three deaths within this time are a trouble
_SUBJECT = "the guard of the spools"
_UNGUARDED = "A file whose name is written again before it is taken may be lost."


@dataclass
class _Spool:
    number: int  # by which the guard knows it
    order: bytes  # that adds it, and so says what kind of spool it is
    skipped: bytes
    status: os.stat_result | None  # unless it is remote: asking for it might hang
    bypass: int | None = None

    def close_bypass(self) -> None:
        if self.bypass is not None:
            os.close(self.bypass)
            self.bypass = None


class Guard:
    """Keeps a guard running. Intake calls it, and names each spool by its descriptor.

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
        self._spools: dict[int, _Spool] = {}
        self._numbers = count()
        self._removed: list[_Spool] = []  # in this turn of the loop; they are still guarded
        self._written: set[int] = set()
        self._is_lapsed = False
        self._reported: set[int] = set()  # the spools that have a record of the present lapse

    def add(self, fd: int, order: bytes, skipped: Iterable[str] = ()) -> None:
        """Have a spool guarded: at once if there is a guard, and else at the next `ensure`."""
        status = None if order == orders.ADD_REMOTE else os.fstat(fd)
        spool = _Spool(next(self._numbers), order, os.fsencode("\0".join(skipped)), status)
        for old in list(self._removed):
            if status and old.status and os.path.samestat(status, old.status):
                if (old.order, old.skipped) == (order, spool.skipped):
                    self._removed.remove(old)
                    self._spools[fd] = old
                    return
                self._release(old)
        self._spools[fd] = spool
        self._ask(order, spool, fd)

    def remove(self, fd: int) -> None:
        """Let a spool go, unless it is added again in this turn, as when its queue is renamed."""
        self._written.discard(fd)
        spool = self._spools.pop(fd, None)
        if spool and self._socket:
            self._removed.append(spool)
            self._loop.call_later(0, lambda: self._release(spool))

    def bypass(self, fd: int) -> int | None:
        """Return a descriptor of a spool through which files open without asking the guard."""
        return self._spools[fd].bypass if fd in self._spools else None

    def protection(self, fd: int) -> Protection:
        if not self._is_lapsed:  # the first spool may have been added in this very turn
            self.ensure()
        return self._ask(orders.ASK, self._spools.get(fd))

    def catch_up(self) -> None:
        """Return once the guard has dealt with every write so far."""
        self._ask(orders.ASK)

    def note_write(self, fd: int) -> None:
        if fd in self._spools:
            if not self._written:  # else a check is due already
                self._loop.call_later(_CHECK_DELAY, self._check)
            self._written.add(fd)

    def ensure(self) -> None:
        """Start a guard, unless ours is running. It relieves any that an earlier daemon left."""
        if self._socket or not self._spools:
            return
        try:
            self._start()
        except OSError as error:
            self._disconnect()
            message = f"it cannot be started: {error}. {_UNGUARDED}"
            self._health.report(_SUBJECT, message, queue=DEFAULT_QUEUE)
            return
        self._health.clear(_SUBJECT)
        if self._is_lapsed:
            self._read_events()
            self._report_lapse()
            self._is_lapsed, self._reported = False, set()

    def account(self) -> None:
        """Before the daemon exits, record a lapse that the next check would have found."""
        self._read_events()
        if self._written:
            self._check()

    def close(self) -> None:
        """End the guard, and wait until it is gone."""
        self.account()
        self._written.clear()
        if self._socket:
            _dismiss(self._socket)
        self._disconnect()
        self._spools.clear()
        with suppress(OSError):
            os.unlink(self._path)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # Not our stderr: it outlives us, and would hold open a pipe that someone waits on.
        with channel.listen(self._path) as listener, open(self._log, "ab") as log:
            return subprocess.Popen(
                [*orders.COMMAND, self._path],
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env={},
                start_new_session=True,  # out of reach of Ctrl-C
            )

    def _start(self) -> None:
        previous = None
        with suppress(OSError):
            previous = channel.connect(self._path)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._process = helpers.apart(self._spawn)
        self._socket = channel.connect(self._path)
        self._socket.settimeout(_PATIENCE)
        self._loop.watch(self._socket.fileno(), self.catch_up)  # which notices its end
        if previous:  # ours holds writers back until the previous guard has gone, to leave no gap
            self._ask(orders.STAND_BY)
        for fd, spool in self._spools.items():
            self._ask(spool.order, spool, fd)
        if previous and self._socket:
            with previous:
                _dismiss(previous)
            self._ask(orders.TAKE_OVER)
        if not self._socket:
            raise OSError(f"see {self._log}")

    def _release(self, spool: _Spool) -> None:
        if spool in self._removed:
            self._removed.remove(spool)
            spool.close_bypass()
            self._ask(orders.REMOVE, spool)

    def _ask(self, order: bytes, spool: _Spool | None = None, fd: int | None = None) -> Protection:
        """Give an order, and return the spool's protection. `fd` goes with an order to add it."""
        if not self._socket:
            return Protection.NONE
        message = orders.ORDER.pack(order, spool.number if spool else -1)
        message += spool.skipped if spool else b""
        try:
            socket.send_fds(self._socket, [message], [] if fd is None else [fd])
            answer, received, _, _ = socket.recv_fds(self._socket, orders.ANSWER.size, 1)
            protection, is_safe = orders.ANSWER.unpack(answer)
        except (OSError, struct.error):
            self._disconnect()
            self._loop.call_later(0, self._restart)
            return Protection.NONE
        if spool and received:
            spool.bypass = received[0]
            os.set_inheritable(spool.bypass, False)
        if is_safe and not self._is_lapsed:
            self._written.clear()
        return orders.PROTECTIONS[int(protection)]

    def _check(self) -> None:
        self.catch_up()
        if self._is_lapsed:
            self._report_lapse()
        elif self._written:
            self._loop.call_later(_CHECK_DELAY, self._check)

    def _report_lapse(self) -> None:
        for fd in self._written - self._reported:
            if self._spools[fd].order == orders.ADD_REMOTE:
                threading.Thread(target=_record_lapse, args=[os.dup(fd)], daemon=True).start()
            else:
                copies.record_lapse(fd)
        self._reported |= self._written
        self._written = set()

    def _restart(self) -> None:
        """Start a guard again at once; but leave one that keeps dying to the patrol, and say so."""
        self._deaths.append(time.monotonic())
        if len(self._deaths) == 3 and self._deaths[-1] - self._deaths[0] < _CRASH_LOOP:
            message = f"it keeps dying or stalling; see {self._log}. {_UNGUARDED}"
            self._health.report(f"running {_SUBJECT}", message, _CRASH_LOOP, queue=DEFAULT_QUEUE)
        else:
            journal.warning(f"{_SUBJECT} has died or stalled, and is started again")
            self.ensure()

    def _disconnect(self) -> None:
        for spool in [*self._spools.values(), *self._removed]:
            spool.close_bypass()
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
        if self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        self._socket = self._process = None
        self._removed = []  # the next guard will not know them
        self._is_lapsed = True


def _dismiss(guard: socket.socket) -> None:
    """Tell a guard to quit, and wait until it has."""
    with suppress(OSError):
        guard.settimeout(_PATIENCE)
        guard.send(orders.QUIT)
        while guard.recv(64):
            pass


def _record_lapse(spool: int) -> None:
    copies.record_lapse(spool)
    os.close(spool)
