"""The daemon's end of one runner: talking to it, and learning the truth if it dies or hangs."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import Any

from spoold.backends.lock_files import LockFiles
from spoold.model.launch import Cause, Launch, Result
from spoold.model.variables import TOKEN_VARIABLE
from spoold.process import helpers, service, tree, work
from spoold.process.ending import UNKILLABLE_AFTER
from spoold.runner import lock_file
from spoold.runner.lock_file import Record
from spoold.system import channel, procfs
from spoold.system.channel import Channel, Head
from spoold.system.loop import Coroutine, Loop

_POLL = 0.05
_PATIENCE = UNKILLABLE_AFTER + 5  # how long after KILL was due a runner may take to report
_PATIENCE_AT_START = 3.0
_TIME_TO_START = 60.0
_STUCK = "its runner did not answer, and was killed"
_STUCK_AT_START = "it was still starting: its directory or its files may be on a mount that hangs"


class Link:
    """Sends a runner its orders, and finds out the result of each of its attempts.

    It holds the connection and at most one attempt, whose result goes to `on_result` exactly once:
    from the runner if it answers, and else from its lock file. `on_result` gets None if the runner
    goes away between two attempts. `LocalBackend` calls it.
    """

    def __init__(
        self,
        loop: Loop,
        lock_files: LockFiles,
        handle: str,
        work_directory: str,
        on_result: Callable[["Link", Result | None], None],
    ) -> None:
        self.handle = handle
        self.token: str | None = None  # of the attempt that it has yet to report
        self.unreleased = 0  # attempts for which its lock file must stay on disk
        self.idle_since = 0.0
        self.address = f"{lock_files.path(handle)}.sock"
        self._loop = loop
        self._lock_files = lock_files
        self._work = f"{work_directory}/{handle}"
        self._on_result = on_result
        self._channel: Channel | None = None
        self._is_adopted = False  # then it may run older code, and gets no further launch
        self._process: tree.Process | None = None
        self._sent: dict[str, Any] = {}  # the fields of the last launch
        self._begin(None)

    def _begin(self, token: str | None) -> None:
        """Forget all about the last attempt."""
        self.token = token
        self._began = time.monotonic()
        self._orders: list[Head] = []  # they are sent again on a new connection
        self._ends: list[tuple[float, bool, Cause]] = []  # when, whether to kill, and why
        self._record: Record | None = None
        self._verdict: Result | None = None  # set once we have killed the runner
        self._give_up_at = inf
        self._service_is_gone = False

    @property
    def is_connected(self) -> bool:
        return self._channel is not None

    def connect(self) -> None:
        connection = channel.connect(self.address, blocking=False)
        self._channel = Channel(self._loop, connection, self._receive, self._disconnected)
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
        fields, sent = launch._asdict(), self._sent
        changes = {k: value for k, value in fields.items() if k not in sent or sent[k] != value}
        self._sent = fields
        self._channel.send({"run": changes}, payload)

    def adopt(self, token: str) -> None:
        self._begin(token)
        self._is_adopted = True
        self.unreleased = 1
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
                # Else the death of a child that hangs in exec would wake it, and pass for a result.
                tree.send([process], signal.SIGSTOP)
                tree.send([*tree.descendants(process.pid), process], signal.SIGKILL)
            self._channel.hang_up()

    def process(self) -> tree.Process | None:
        """Return the runner's process, if its lock file tells."""
        if not self._process and self._channel and (record := self._read()):
            # A record of version 1 does not name its runner.
            named = record.runner or (record.origin and tree.parent_of(record.origin))
            if named and (found := tree.find(named.pid)) and found.started == named.started:
                self._process = found
        return self._process

    def record(self) -> Record | None:
        """Return the lock file's record, if it is of the current attempt."""
        record = self._read()
        return record if record and record.token == self.token else None

    def _receive(self, report: Head, _: bytes) -> None:
        if report["last"] or self._is_adopted:
            self.hang_up()
        self._on_result(self, lock_file.result_from(report["result"]))

    def _disconnected(self) -> None:
        self._channel = None
        if self.token:
            self._loop.call_later(_POLL, self._recover)
        else:
            salvage(self._work, self._read())
            self._on_result(self, None)

    def _recover(self) -> None:
        """Connect again, or else find the result. A record is final only once its lock is free."""
        try:
            is_held = self._lock_files.is_held(self.handle)
            if is_held and not self._verdict:
                self.connect()
                return
            is_dying = is_held and self._is_worth_waiting()
            if not is_dying and (result := self._final_result()):
                record = self.record()
                if record and record.is_confined and not (record.result or self._service_is_gone):
                    self._loop.begin(self._stop_service(record.token))
                    return
                place = salvage(self._work, record)
                if place and not (record and record.result):  # a runner's own result names it
                    result = work.noted(result, place)
                self._on_result(self, result)
                return
        except OSError:
            pass  # the runner is on its way out, or we are short of descriptors
        self._loop.call_later(_POLL, self._recover)

    def _stop_service(self, token: str) -> Coroutine:
        """Have systemd kill all that a dead runner's service holds, and then go on recovering."""
        with suppress(OSError):  # we are short of descriptors, and try again
            argv = service.clearing(token)
            yield from helpers.run(self._loop, argv, _PATIENCE, {"PATH": os.defpath})
            self._service_is_gone = True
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
        return lock_file.read_path(self._lock_files.path(self.handle))


def salvage(directory: str, record: Record | None) -> str | None:
    """Remove a script's directory. If the script saved anything there, move it, and say where."""
    try:
        entries = list(os.scandir(directory))
    except OSError:
        return None
    files = (entry.name for entry in entries if entry.is_file(follow_symlinks=False))
    # Until its script has started, the copy may still be that of the runner's last task.
    copy = record.file if record and not record.is_starting else None
    place = work.Work(directory, copy or next(files, None))
    if not place.has_savings():
        place.remove()
        return None
    return place.keep(f"{record.output}/{work.SAVED}" if record and record.output else None)
