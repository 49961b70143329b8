"""The daemon's end of one runner: talking to it, and learning the truth if it dies or hangs."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from math import inf
from operator import ne
from typing import Any

from spoold.backends.local.remains import read_record, salvage
from spoold.backends.lock_files import LockFiles
from spoold.model.launch import TOKEN_VARIABLE, Cause, Launch, Result
from spoold.process import tree, work
from spoold.process.ending import UNKILLABLE_AFTER
from spoold.runner import lock_file
from spoold.runner.lock_file import Record
from spoold.system import channel, procfs
from spoold.system.channel import Channel, Head
from spoold.system.loop import Loop

_POLL = 0.05
_PATIENCE = UNKILLABLE_AFTER + 5  # how long after KILL was due a runner may take to report
_PATIENCE_AT_START = 3.0
_TIME_TO_START = 60.0
_STUCK = "its runner did not answer, and was killed"
_STUCK_AT_START = "it was still starting: its directory or its files may be on a mount that hangs"
_NEVER_SENT = (object(),) * len(Launch._fields)


class Link:
    """Passes each result to `heard`, or None if the runner goes away between two attempts."""

    def __init__(
        self,
        loop: Loop,
        lock_files: LockFiles,
        handle: str,
        work_directory: str,
        heard: Callable[["Link", Result | None], None],
    ) -> None:
        self.handle = handle
        self.token: str | None = None  # of the attempt that it has yet to report
        self.unreleased = 0  # attempts for which its lock file must stay on disk
        self.idle_since = 0.0
        self.address = f"{lock_files.path(handle)}.sock"
        self._loop = loop
        self._lock_files = lock_files
        self._work = f"{work_directory}/{handle}"
        self._heard = heard
        self._channel: Channel | None = None
        self._is_adopted = False  # then it may run older code, and gets no further launch
        self._process: tree.Process | None = None
        self._last_launch: tuple[Any, ...] = _NEVER_SENT
        self._begin(None)

    def _begin(self, token: str | None) -> None:
        """Forget all about the last attempt."""
        self.token = token
        self._began = time.monotonic()
        self._orders: list[Head] = []  # they are said again on a new connection
        self._ends: list[tuple[float, bool, Cause]] = []
        self._record: Record | None = None
        self._verdict: Result | None = None  # set once we have killed the runner
        self._give_up_at = inf

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

    def connect(self) -> None:
        connection = channel.connect(self.address, blocking=False)
        self._channel = Channel(self._loop, connection, self._hear, self._gone)
        for order in self._orders:
            self._channel.send(order)

    def hang_up(self) -> None:
        """Close the connection, on which a runner that has no attempt exits."""
        if self._channel:
            self.wake()
            self._channel.close()
            self._channel = None

    def start(self, launch: Launch, payload: bytes) -> None:
        assert self._channel
        self._begin(launch.token)
        is_changed, self._last_launch = map(ne, launch, self._last_launch), launch
        changes = dict(compress(zip(Launch._fields, launch, strict=True), is_changed))
        self._channel.send({"run": changes}, payload)

    def adopt(self, token: str) -> None:
        self._begin(token)
        self._is_adopted, self.unreleased = True, 1
        self._loop.call_later(0, self._recover)

    def end(self, cause: Cause, after: float, kill: bool) -> None:
        """Have the attempt ended after so many seconds. With `kill`, it gets no grace."""
        self._orders.append({"end": [cause, after, kill]})
        self._ends.append((time.monotonic() + after, kill, cause))
        if self._channel:
            self._channel.send(self._orders[-1])
            self.wake()

    def wake(self) -> None:
        """Let the runner go on, in case someone has stopped it."""
        with suppress(OSError):
            if self._channel and (process := self.process()):  # it lives while it is connected
                os.kill(process.pid, signal.SIGCONT)

    def patrol(self, now: float) -> None:
        """See that a busy runner is not stopped, and kill it if its report is overdue.

        A runner enters the task's directory and reads its script itself, so it hangs with their
        mount. This is what ends such a task on a timeout, a cancel or a stop.
        """
        self.wake()
        if not self._record or self._record.is_starting:
            self._record = self.record()
        record = self._record
        is_starting = record and record.is_starting  # then there is no process to give grace to
        grace = record.kill_after if record and not is_starting else 0
        limits = [(at + (0 if kill else grace), cause) for at, kill, cause in self._ends]
        if record and record.due:
            limits.append((record.due + grace, "timeout"))
        elif not record:
            limits.append((self._began + _TIME_TO_START, "lost"))
        limit, cause = min(limits, default=(inf, "lost"))
        if self._channel and now > limit + (_PATIENCE_AT_START if is_starting else _PATIENCE):
            self._verdict = Result(cause, _STUCK_AT_START if is_starting else _STUCK)
            if process := self.process():
                tree.send([*tree.descendants(process.pid), process], signal.SIGKILL)
            self._channel.hang_up()

    def process(self) -> tree.Process | None:
        """Return the runner's process, if its lock file tells."""
        if not self._process and self._channel and (record := self._read()):
            named = record.runner or (record.origin and tree.parent_of(record.origin))  # version 1
            if named and (found := tree.find(named.pid)) and found.started == named.started:
                self._process = found
        return self._process

    def record(self) -> Record | None:
        """Return the lock file's record, if it is of the current attempt."""
        record = self._read()
        return record if record and record.token == self.token else None

    def _hear(self, report: Head, _: bytes) -> None:
        if report["last"] or self._is_adopted:
            self.hang_up()
        self._heard(self, lock_file.result_from(report["result"]))

    def _gone(self) -> None:
        self._channel = None
        if self.token:
            self._loop.call_later(_POLL, self._recover)
        else:
            salvage(self._work, self._read())
            self._heard(self, None)

    def _recover(self) -> None:
        """Connect again, or else find the result. A record is final only once its lock is free."""
        try:
            is_held = self._lock_files.is_held(self.handle)
            if is_held and not self._verdict:
                self.connect()
                return
            if not (is_held and self._is_worth_waiting()) and (result := self._final_result()):
                place = salvage(self._work, record := self.record())
                is_news = not (record and record.result)  # or the runner has noted the place
                self._heard(self, work.noted(result, place) if place and is_news else result)
                return
        except OSError:
            pass  # the runner is on its way out, or we are short of descriptors
        self._loop.call_later(_POLL, self._recover)

    def _final_result(self) -> Result | None:
        """Return None while there is hope of killing what is left of the attempt."""
        record = self._read()
        if record and record.token == self.token and record.result:
            return record.result
        # A power cut may have undone the record of a start, unless we were there all along.
        if record and record.token != self.token and (record.final or not self._is_adopted):
            return Result("postponed", None if self._is_adopted else "a runner died")
        known = record.origin if record and record.token == self.token else None
        origin = known or tree.Origin(procfs.boot_id(), 0)
        strays = tree.strays(origin, f"{TOKEN_VARIABLE}={self.token}")
        tree.send(strays, signal.SIGKILL)
        if strays and self._is_worth_waiting():
            return None
        if known and known.boot == procfs.boot_id():
            lost = "its runner was killed, so its result is not known"
        else:
            lost = "the host went down, or its runner was killed; no result is known"
        result = self._verdict or Result("lost", lost)
        if strays:
            return result._replace(note=f"{tree.label(strays)} could not be killed")
        return result

    def _is_worth_waiting(self) -> bool:
        """Tell whether what has been sent KILL may yet die."""
        self._give_up_at = min(self._give_up_at, time.monotonic() + UNKILLABLE_AFTER)
        return time.monotonic() < self._give_up_at

    def _read(self) -> Record | None:
        return read_record(self._lock_files.path(self.handle))
