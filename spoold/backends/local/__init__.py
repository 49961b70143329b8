"""Attempts on this host, each in a runner that outlives the daemon."""

import os
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from spoold import channel
from spoold.backends.interface import Report
from spoold.backends.local import scopes
from spoold.backends.local.fork_server import ForkServer
from spoold.backends.lock_files import LockFiles
from spoold.channel import Channel, Head
from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import BadConfig, Refusal
from spoold.loop import Loop
from spoold.model.launch import TOKEN_VARIABLE, Ending, Launch, Result
from spoold.model.options import Settings
from spoold.process import tree
from spoold.runner import lock_file

_PREFIX = "runner-"
_IDLE_LIFE = 30.0
_POLL = 0.05


@dataclass(eq=False)
class _Runner:
    handle: str
    channel: Channel | None = None
    adopted: bool = False  # then it may run older code, and gets no further launch
    token: str | None = None  # of the attempt that it has yet to report
    unreleased: int = 0  # attempts for which its handle must stay on disk
    idle_since: float = 0
    orders: tuple[Head, ...] = ()  # to end that attempt; said again on a new connection


class LocalBackend:
    lends_slots = True

    def __init__(self, loop: Loop, paths: Paths, report: Report, open_files: int) -> None:
        self._loop = loop
        self._paths = paths
        self._report = report
        self._lock_files = LockFiles(paths.handles)
        self._fork_server = ForkServer(paths, open_files)
        self._idle: list[_Runner] = []  # the last to end is the first to be used
        self._runners: dict[str, _Runner] = {}  # by token

    def examine(self, queue: Queue) -> None:
        try:
            self.check(queue, queue.options)
        except Refusal as refusal:
            raise BadConfig(f'{self._paths.config}: queue "{queue.name}": {refusal}') from None

    def check(self, queue: Queue, options: Settings) -> None:
        scopes.require(options)

    def reserve(self, queue: Queue, token: str) -> str:
        runner = self._idle.pop() if self._idle else self._fork()
        runner.unreleased += 1
        self._runners[token] = runner
        return runner.handle

    def start(self, launch: Launch, payload: bytes) -> None:
        runner = self._runners[launch.token]
        assert runner.channel
        runner.token, runner.orders = launch.token, ()
        runner.channel.send({"run": launch}, payload)

    def adopt(self, handle: str, token: str) -> None:
        runner = self._runners[token] = _Runner(handle, adopted=True, token=token, unreleased=1)
        self._loop.call_later(0, partial(self._recover, runner))

    def resume(self) -> None:
        adopted = {runner.handle for runner in self._runners.values()}
        for name in {*self._lock_files.names(), *os.listdir(self._paths.work)} - adopted:
            if name.startswith(_PREFIX):
                self._lock_files.remove(name)
                self._remove_work(name)
        self._retire_idle()
        with suppress(OSError):  # the first task tries again, and reports it
            self._fork_server.start()

    def cancel(self, token: str) -> None:
        self._order_end(token, "cancel", 0, False)

    def release(self, token: str) -> None:
        runner = self._runners.pop(token)
        runner.unreleased -= 1
        if not runner.channel:
            self._retire(runner)
        elif not runner.token and not runner.unreleased and runner not in self._idle:
            self._idle.append(runner)  # it was reserved in vain

    def describe(self, token: str) -> dict[str, str]:
        return {}

    def enclosing(self, pid: int) -> str | None:
        sessions = {process.session for process in tree.lineage(pid)}
        for runner in self._runners.values():
            record = self._read_record(runner)
            if record and record.origin and record.origin.session in sessions - {0}:
                return runner.token
        return None

    def drain(self, grace: float, kill: bool = False) -> None:
        for token in self._runners:
            self._order_end(token, "stop", grace, kill)

    def is_drained(self) -> bool:
        return not any(runner.token for runner in self._runners.values())

    def close(self) -> None:
        for runner in self._idle[:]:
            self._retire(runner)
        self._fork_server.close(wait=self.is_drained())

    def _fork(self) -> _Runner:
        runner = _Runner(f"{_PREFIX}{os.urandom(6).hex()}")
        fd = self._lock_files.create(runner.handle, os.O_RDWR)
        try:
            lock_file.prepare(fd)
            with channel.listen(self._address(runner)) as listener:
                self._connect(runner)
                self._fork_server.fork(runner.handle, fd, listener.fileno())
        except OSError:
            self._retire(runner)
            raise
        finally:
            os.close(fd)
        return runner

    def _address(self, runner: _Runner) -> str:
        return f"{self._lock_files.path(runner.handle)}.sock"

    def _connect(self, runner: _Runner) -> None:
        connection = channel.connect(self._address(runner), blocking=False)
        heard, gone = partial(self._hear, runner), partial(self._gone, runner)
        runner.channel = Channel(self._loop, connection, heard, gone)
        for order in runner.orders:
            runner.channel.send(order)

    def _order_end(self, token: str, ending: Ending, after: float, kill: bool) -> None:
        runner = self._runners[token]
        if runner.token == token:
            runner.orders += ({"end": [ending, after, kill]},)
            if runner.channel:
                runner.channel.send(runner.orders[-1])

    def _hear(self, runner: _Runner, news: Head, _: bytes) -> None:
        self._conclude(runner, Result(*news["result"]))
        if news["last"] or runner.adopted:
            self._retire(runner)
        else:
            # Its next attempt is recorded in the same commit as this result, or in a later one.
            runner.idle_since = time.monotonic()
            self._idle.append(runner)

    def _conclude(self, runner: _Runner, result: Result) -> None:
        token, runner.token = runner.token, None
        assert token
        self._report(token, result)

    def _gone(self, runner: _Runner) -> None:
        runner.channel = None
        if runner.token:
            self._loop.call_later(_POLL, partial(self._recover, runner))
        else:
            self._retire(runner)
            self._remove_work(runner.handle)

    def _recover(self, runner: _Runner) -> None:
        """The lock first: only once it is free is the handle's record final."""
        try:
            if self._lock_files.is_held(runner.handle):
                self._connect(runner)
                return
            if result := self._fate(runner):
                self._remove_work(runner.handle)
                self._conclude(runner, result)
                return
        except OSError:
            pass  # the runner is on its way out, or we are short of descriptors
        self._loop.call_later(_POLL, partial(self._recover, runner))

    def _fate(self, runner: _Runner) -> Result | None:
        """None while anything is left of an attempt that lost its runner."""
        record = self._read_record(runner)
        if record and record.token == runner.token and record.result:
            return record.result
        # A power cut may have undone the record of a start, unless we were there all along.
        if record and record.token != runner.token and (record.final or not runner.adopted):
            return Result("postponed", None if runner.adopted else "a runner died")
        known = record.origin if record and record.token == runner.token else None
        origin = known or tree.Origin(tree.boot_id(), 0)
        if strays := tree.strays(origin, f"{TOKEN_VARIABLE}={runner.token}"):
            tree.send(strays, signal.SIGKILL)
            return None
        if known and known.boot == tree.boot_id():
            return Result("lost", "its runner was killed, so its result is not known")
        return Result("lost", "the host went down, or its runner was killed; no result is known")

    def _read_record(self, runner: _Runner) -> lock_file.Record | None:
        try:
            with open(self._lock_files.path(runner.handle), "rb") as file:
                return lock_file.read(file.fileno())
        except FileNotFoundError:
            return None

    def _remove_work(self, name: str) -> None:
        shutil.rmtree(f"{self._paths.work}/{name}", ignore_errors=True)

    def _retire(self, runner: _Runner) -> None:
        """A runner exits when we hang up."""
        if runner in self._idle:
            self._idle.remove(runner)
        if runner.channel:
            runner.channel.close()
            runner.channel = None
        if not runner.unreleased:
            self._lock_files.remove(runner.handle)

    def _retire_idle(self) -> None:
        while self._idle and time.monotonic() - self._idle[0].idle_since > _IDLE_LIFE:
            self._retire(self._idle[0])
        self._loop.call_later(_IDLE_LIFE / 2, self._retire_idle)
