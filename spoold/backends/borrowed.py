"""Attempts that fan-outs start themselves, in slots that they borrow from a queue."""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from spoold import channel
from spoold.backends.interface import Report
from spoold.backends.lock_files import LockFiles
from spoold.channel import BadMessage, Channel
from spoold.config.keys import MAX_SLOTS
from spoold.loop import Loop
from spoold.model import schedule
from spoold.model.launch import Result
from spoold.model.task import Attempt, Proposal, Spec, Task
from spoold.protocol import messages
from spoold.protocol.slots import Borrow, Lease, SlotNews, SlotUpdate

BORROWED = "borrowed"  # the back end's name in an attempt's row

_PREFIX = "borrower-"
_POLL = 0.1


@dataclass(eq=False)
class Borrower:
    """One fan-out. The token of each of its commands is its handle and the command's key."""

    handle: str  # the name of its lock file
    held: dict[int, str] = field(default_factory=dict)  # by key: the token that it can lend
    asks: dict[int, "Ask"] = field(default_factory=dict)
    link: Channel | None = None  # none while it has not found this daemon
    uid: int = 0
    pid: int = 0
    queue: str = ""
    within: str | None = None  # the token of the attempt that it is nested in
    news: SlotNews = field(default_factory=lambda: SlotNews([], []))  # yet to be sent


@dataclass(eq=False)
class Ask:
    """A request for a slot. It becomes a task only when it is granted."""

    id: int  # the last task's at the time, which gives it its place in the queue
    priority: int
    wanted: int  # slots
    borrower: Borrower
    key: int
    name: str
    command: str
    weight: int = 1  # 0 while it can have the slot of the task that its fan-out runs in

    @property
    def submitter(self) -> int:
        return self.borrower.uid

    @property
    def handle(self) -> str:
        return self.borrower.handle

    @property
    def token(self) -> str:
        return f"{self.handle}-{self.key}"

    def proposal(self, now: float) -> Proposal:
        borrower, uid = self.borrower, self.submitter
        task = Task(0, "borrowed", self.name, borrower.queue, uid, uid, now, weight=self.weight)
        task = task._replace(note=f"run by process {borrower.pid}")
        return Proposal(task, Spec({}, argv=[self.command]))


class BorrowedBackend:
    """Lends against a lock file, which the kernel frees when its borrower dies."""

    def __init__(self, loop: Loop, lock_files: LockFiles, report: Report) -> None:
        self.has_news = False  # a borrower has asked for a slot, or waits for an answer
        self._loop = loop
        self._lock_files = lock_files
        self._report = report
        self._borrowers: dict[str, Borrower] = {}  # by handle

    # What the socket calls.

    def open(self, request: Borrow, uid: int, pid: int, link: Channel, slots: int) -> Borrower:
        """Take on a fan-out, and answer its request, since a new lock file goes with the answer."""
        prefix = f"{_PREFIX}{uid}-"
        borrower = self._borrowers.get(request.handle or "")
        if borrower and borrower.handle.startswith(prefix) and not borrower.link:
            link.send(*messages.encode(Lease(borrower.handle, slots)))
        else:
            borrower = Borrower(prefix + os.urandom(12).hex())
            fd = self._lock_files.create(borrower.handle, os.O_RDONLY)
            self._borrowers[borrower.handle] = borrower
            self._loop.call_later(_POLL, partial(self._watch_over, borrower))
            try:
                answer = channel.encode(*messages.encode(Lease(borrower.handle, slots)))
                socket.send_fds(link.socket, [answer], [fd])
            finally:
                os.close(fd)
        borrower.link, borrower.uid, borrower.pid = link, uid, pid
        borrower.queue, borrower.within = request.queue, request.token
        link.on_close.append(partial(self._disconnected, borrower))
        return borrower

    def update(self, borrower: Borrower, request: SlotUpdate, last_id: int) -> None:
        """Take in a fan-out's new requests and results."""
        for key, name, command, weight, priority in request.asks:
            if key < 0 or weight < 1 or len(name) + len(command) > 2000:
                raise BadMessage("the request for a slot is garbled.")
            if key in borrower.held:  # granted by a daemon that died before it could say
                borrower.news.granted.append((key, borrower.held[key]))
            else:
                borrower.asks[key] = Ask(last_id, priority, weight, borrower, key, name, command)
        for key, ending, exit_code, signal in request.returns:
            result = _result(ending, exit_code, signal)
            borrower.asks.pop(key, None)
            if key in borrower.held:
                self._report(f"{borrower.handle}-{key}", result)
            else:
                borrower.news.recorded.append(key)
        if (
            len(borrower.asks) + len(borrower.news.granted) + len(borrower.news.recorded)
            > 3 * MAX_SLOTS
        ):
            raise BadMessage(f"a fan-out may ask for at most {MAX_SLOTS:,} slots at once.")
        self.has_news = True

    # What the dispatcher calls.

    def asks(self, running: Mapping[str, tuple[Task, Attempt]]) -> dict[str, list[Ask]]:
        """Return the requests for each queue, in order, given all that runs, by token.

        A nested fan-out runs one command in its parent's slot, or it could wait for ever.
        """
        found: dict[str, list[Ask]] = {}
        for borrower in self._borrowers.values():
            own = (running.get(f"{borrower.handle}-{key}") for key in borrower.held)
            is_free = borrower.within and all(each[1].weight for each in own if each)
            for number, ask in enumerate(borrower.asks.values()):
                ask.weight = 0 if is_free and not number else ask.wanted
                found.setdefault(borrower.queue, []).append(ask)
        return {queue: sorted(asks, key=schedule.order) for queue, asks in found.items()}

    def start(self, ask: Ask) -> None:
        """Let a command begin. It gets the token of the slot that it sits in, to lend that."""
        borrower = ask.borrower
        del borrower.asks[ask.key]
        borrower.held[ask.key] = ask.token if ask.weight else borrower.within or ask.token
        borrower.news.granted.append((ask.key, borrower.held[ask.key]))

    def flush(self) -> None:
        """Send each fan-out all that a turn has brought for it, in one message."""
        self.has_news = False
        for borrower in self._borrowers.values():
            if borrower.link and any(borrower.news):
                borrower.link.send(*messages.encode(borrower.news))
                borrower.news = SlotNews([], [])

    def adopt(self, handle: str, token: str) -> None:
        borrower = self._borrowers.setdefault(handle, Borrower(handle))
        borrower.held[_split(token)[1]] = token

    def resume(self) -> None:
        for name in self._lock_files.names() - self._borrowers.keys():
            if name.startswith(_PREFIX):
                self._lock_files.remove(name)
        for borrower in list(self._borrowers.values()):
            self._watch_over(borrower)

    def cancel(self, token: str) -> None:
        """Take the slot back. The command is its fan-out's child, and goes on."""
        self._loop.call_later(0, partial(self._take_back, token))

    def release(self, token: str) -> None:
        handle, key = _split(token)
        borrower = self._borrowers[handle]
        if borrower.held.pop(key, None) and borrower.link:
            borrower.news.recorded.append(key)

    def describe(self, token: str) -> dict[str, str]:
        return {}

    def enclosing(self, pid: int) -> str | None:
        return None

    def drain(self, grace: float, kill: bool = False) -> None:
        """Do nothing: a fan-out's commands outlive the daemon."""

    def is_drained(self) -> bool:
        return True

    def close(self) -> None:
        """Do nothing: the lock files stay, for the next daemon."""

    def _take_back(self, token: str) -> None:
        handle, key = _split(token)
        if (borrower := self._borrowers.get(handle)) and key in borrower.held:
            self._report(token, Result("cancel"))

    def _disconnected(self, borrower: Borrower) -> None:
        borrower.link, borrower.asks, borrower.news = None, {}, SlotNews([], [])
        self._watch_over(borrower)

    def _watch_over(self, borrower: Borrower) -> None:
        """Poll a borrower's lock. While it is not connected, only that tells whether it lives."""
        if borrower.link or self._borrowers.get(borrower.handle) is not borrower:
            return
        if not borrower.held:
            self._lock_files.remove(self._borrowers.pop(borrower.handle).handle)
            return
        if not self._lock_files.is_held(borrower.handle):
            for key in borrower.held:
                lost = Result("lost", "its fan-out ended without reporting the result")
                self._report(f"{borrower.handle}-{key}", lost)
        self._loop.call_later(_POLL, partial(self._watch_over, borrower))


def _split(token: str) -> tuple[str, int]:
    handle, _, key = token.rpartition("-")
    return handle, int(key)


def _result(ending: str, exit_code: int | None, signal: int | None) -> Result:
    if ending == "postponed":
        return Result("cancel", "it got a slot, and was not started")
    if ending == "timeout":
        return Result("timeout", None, exit_code, signal)
    if ending != "exit" or exit_code is signal is None:
        raise BadMessage("the result of a borrowed slot is garbled.")
    return Result("exit", None, exit_code, signal)
