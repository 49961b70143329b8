"""Attempts on this host, each in a runner that outlives the daemon."""

import os
import time
from contextlib import suppress

from spoold.backends.interface import Backend, Report
from spoold.backends.local import systemd
from spoold.backends.local.fork_server import ForkServer
from spoold.backends.local.link import Link, salvage
from spoold.backends.lock_files import LockFiles
from spoold.config import toml_files
from spoold.config.file import Queue
from spoold.config.paths import Paths
from spoold.errors import BadConfig, Refusal
from spoold.model.launch import Launch, Result
from spoold.model.options import Settings
from spoold.process import tree
from spoold.reporting import journal
from spoold.runner import lock_file
from spoold.system import channel
from spoold.system.loop import Loop

_PREFIX = "runner-"
_IDLE_LIFE = 30.0
_PATROL = 2.0


class LocalBackend(Backend):
    """Keeps the runners, and gives each attempt an idle one or a new one.

    It holds a link for each attempt from `reserve` or `adopt` until `release`, and a runner's lock
    file stays on disk as long as any attempt has its link. The dispatcher calls it, and so does
    the service at a stop: attempts on other back ends outlive one.
    """

    lends_slots = True

    def __init__(self, loop: Loop, paths: Paths, report: Report, open_files: int) -> None:
        self._loop = loop
        self._paths = paths
        self._report = report
        self._lock_files = LockFiles(paths.handles)
        self._fork_server = ForkServer(paths, open_files)
        self._idle: dict[Link, None] = {}  # the last to end is the first to be used
        self._links: dict[str, Link] = {}  # by token

    def examine(self, queue: Queue) -> None:
        try:
            self.check(queue, queue.options)
            if queue.systemd:
                systemd.try_out(queue.uid, queue.systemd)
        except Refusal as refusal:
            where = toml_files.somewhere(self._paths)
            raise BadConfig(f'{where}: queue "{queue.name}": {refusal}') from None

    def check(self, queue: Queue, options: Settings) -> None:
        systemd.require(options, queue.systemd)

    def reserve(self, queue: Queue, token: str) -> str:
        link = self._idle.popitem()[0] if self._idle else self._fork()
        self._links[token] = link
        link.unreleased += 1
        return link.handle

    def start(self, launch: Launch, payload: bytes) -> None:
        self._links[launch.token].start(launch, payload)

    def adopt(self, handle: str, token: str) -> None:
        self._links[token] = self._link(handle)
        self._links[token].adopt(token)

    def resume(self) -> None:
        adopted = {link.handle for link in self._links.values()}
        for name in {*self._lock_files.names(), *os.listdir(self._paths.work)} - adopted:
            if name.startswith(_PREFIX):
                record = lock_file.read_path(self._lock_files.path(name))
                if place := salvage(f"{self._paths.work}/{name}", record):
                    journal.warning(f"what an earlier task saved beside itself is in {place}")
                self._lock_files.remove(name)
        self._loop.call_later(_PATROL, self._patrol)
        with suppress(OSError):  # the first task tries again, and reports it
            self._fork_server.start()

    def cancel(self, token: str) -> None:
        if (link := self._links[token]).token == token:
            link.end("cancel", after=0, kill=False)

    def release(self, token: str) -> None:
        link = self._links.pop(token)
        link.unreleased -= 1
        if not link.is_connected:
            self._retire(link)
        elif not link.token and not link.unreleased:
            self._idle.setdefault(link)  # it was reserved, and the commit failed

    def describe(self, token: str) -> dict[str, str]:
        record = self._links[token].record() if token in self._links else None
        return {"held_by": record.held_by} if record and record.held_by else {}

    def enclosing(self, pid: int) -> str | None:
        """Return the token of the attempt that a process is part of."""
        ancestors = {(process.pid, process.started) for process in tree.lineage(pid)}
        for link in self._busy():
            if (runner := link.process()) and (runner.pid, runner.started) in ancestors:
                return link.token
        return None

    def drain(self, grace: float, kill: bool = False) -> None:
        """End all attempts after `grace` seconds, since the daemon is stopping."""
        for link in self._busy():
            link.end("stop", grace, kill)

    def is_drained(self) -> bool:
        return not any(link.token for link in self._links.values())

    def close(self) -> None:
        """Have the idle runners and the fork server exit."""
        for link in [*self._idle]:
            self._retire(link)
        self._fork_server.close(wait=self.is_drained())

    def _busy(self) -> list[Link]:
        return [link for token, link in self._links.items() if link.token == token]

    def _link(self, handle: str) -> Link:
        return Link(self._loop, self._lock_files, handle, self._paths.work, self._on_result)

    def _fork(self) -> Link:
        link = self._link(f"{_PREFIX}{os.urandom(6).hex()}")
        fd = self._lock_files.create(link.handle, os.O_RDWR)
        try:
            lock_file.prepare(fd)
            with channel.listen(link.address) as listener:
                link.connect()
                self._fork_server.fork(link.handle, fd, listener.fileno())
        except OSError:
            self._retire(link)
            raise
        finally:
            os.close(fd)
        return link

    def _on_result(self, link: Link, result: Result | None) -> None:
        token, link.token = link.token, None
        if token and result:
            self._report(token, result)
        if link.is_connected:
            # Its next attempt is recorded in the same commit as this result, or in a later one.
            link.idle_since = time.monotonic()
            self._idle[link] = None
        else:
            self._retire(link)

    def _retire(self, link: Link) -> None:
        self._idle.pop(link, None)
        link.hang_up()
        if not link.unreleased:
            self._lock_files.remove(link.handle)

    def _patrol(self) -> None:
        self._loop.call_later(_PATROL, self._patrol)
        now = time.monotonic()
        for link in [link for link in self._idle if now - link.idle_since > _IDLE_LIFE]:
            self._retire(link)
        if busy := self._busy():
            self._fork_server.wake()
        for link in busy:
            with suppress(OSError):  # we are short of descriptors
                link.patrol(now)
