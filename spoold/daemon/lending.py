"""Lending slots to fan-outs, which start their commands themselves."""

import os
import socket
from dataclasses import dataclass, field
from functools import partial

from spoold import channel
from spoold.backends.lock_files import LockFiles
from spoold.channel import BadMessage, Channel
from spoold.config.keys import MAX_SLOTS
from spoold.daemon.api.access import Caller
from spoold.daemon.inbox import Inbox
from spoold.loop import Loop
from spoold.model import schedule
from spoold.model.launch import Ending, Result
from spoold.model.task import Attempt, Spec, Task
from spoold.protocol.messages import Borrow, SlotUpdate
from spoold.store.history import History
from spoold.store.ledger import Ledger, Proposal

BORROWED = "borrowed"  # in place of a back end's name

_PREFIX = "borrower-"
_POLL = 0.1
_ENDINGS: dict[str, Ending] = {"exit": "exit", "timeout": "timeout", "postponed": "postponed"}


@dataclass(eq=False)
class Loan:
    """One fan-out. The token of each of its commands is the handle and the command's key."""

    handle: str
    held: dict[int, Attempt] = field(default_factory=dict)  # by key
    asks: dict[int, "Ask"] = field(default_factory=dict)
    link: Channel | None = None  # none while it has not found this daemon
    caller: Caller | None = None
    queue: str = ""
    within: str | None = None  # the token of the attempt that it is nested in
    granted: list[tuple[int, str]] = field(default_factory=list)  # news that is yet to be sent
    recorded: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Ask:
    id: int  # the last task's at the time, which places it in the queue
    priority: int
    weight: int
    loan: Loan
    key: int
    name: str
    command: str


class Lending:
    def __init__(self, loop: Loop, ledger: Ledger, inbox: Inbox, lock_files: LockFiles) -> None:
        self._loop = loop
        self._ledger = ledger
        self._inbox = inbox
        self._lock_files = lock_files
        self._loans: dict[str, Loan] = {}  # by handle

    def adopt(self, attempt: Attempt) -> None:
        loan = self._loans.setdefault(attempt.handle, Loan(attempt.handle))
        loan.held[_key(attempt)] = attempt

    def resume(self) -> None:
        for name in self._lock_files.names() - self._loans.keys():
            if name.startswith(_PREFIX):
                self._lock_files.remove(name)
        for loan in list(self._loans.values()):
            self._watch_over(loan)

    def open(self, request: Borrow, caller: Caller, link: Channel, slots: int) -> Loan:
        """Answers the request too, since a new handle goes with the answer."""
        prefix = f"{_PREFIX}{caller.uid}-"
        loan = self._loans.get(request.handle or "")
        if loan and loan.handle.startswith(prefix) and not loan.link:
            link.send({"handle": loan.handle, "slots": slots})
        else:
            loan = Loan(prefix + os.urandom(12).hex())
            fd = self._lock_files.create(loan.handle, os.O_RDONLY)
            self._loans[loan.handle] = loan
            self._loop.call_later(_POLL, partial(self._watch_over, loan))
            try:
                answer = channel.encode({"handle": loan.handle, "slots": slots})
                socket.send_fds(link.socket, [answer], [fd])
            finally:
                os.close(fd)
        loan.link, loan.caller, loan.queue = link, caller, request.queue
        loan.within = request.token
        return loan

    def close(self, loan: Loan) -> None:
        loan.link, loan.asks, loan.granted, loan.recorded = None, {}, [], []
        self._watch_over(loan)

    def trade(self, loan: Loan, request: SlotUpdate) -> None:
        place = History(self._ledger.db, 0).last_id() if request.asks else 0
        for key, name, command, weight, priority in request.asks:
            if key < 0 or weight < 1 or len(name) + len(command) > 2000:
                raise BadMessage("the request for a slot is garbled.")
            if attempt := loan.held.get(key):  # granted by a daemon that died before it could say
                loan.granted.append((key, self._token_for_command(loan, attempt)))
            else:
                loan.asks[key] = Ask(place, priority, weight, loan, key, name, command)
        for key, ending, exit_code, signal in request.returns:
            if ending not in _ENDINGS or (ending == "exit" and exit_code is signal is None):
                raise BadMessage("the result of a borrowed slot is garbled.")
            loan.asks.pop(key, None)
            if attempt := loan.held.get(key):
                self._inbox.report(attempt.token, Result(_ENDINGS[ending], None, exit_code, signal))
            else:
                loan.recorded.append(key)
        if len(loan.asks) + len(loan.granted) + len(loan.recorded) > 3 * MAX_SLOTS:
            raise BadMessage(f"a fan-out may ask for at most {MAX_SLOTS:,} slots at once.")
        self._inbox.stir()

    def asks(self, queue: str) -> list[Ask]:
        loans = [loan for loan in self._loans.values() if loan.queue == queue]
        return sorted((ask for loan in loans for ask in loan.asks.values()), key=schedule.order)

    def grant_own_slots(self, now: float) -> None:
        """A nested fan-out runs one command in its parent's slot, or it could wait for ever."""
        for loan in self._loans.values():
            if loan.within and loan.asks:
                running = self._ledger.running
                if all(each.weight for each in loan.held.values() if each.token in running):
                    self.grant(next(iter(loan.asks.values())), 0, now)

    def grant(self, ask: Ask, weight: int, now: float) -> None:
        loan, db = ask.loan, self._ledger.db
        assert loan.caller
        uid, note = loan.caller.uid, f"run by process {loan.caller.pid}"
        task = Task(0, "borrowed", ask.name, loan.queue, uid, uid, now, note=note)
        task = self._ledger.accept(Proposal(task, Spec({}, argv=[ask.command])))
        slot = self._ledger.free_slot(loan.queue) if weight else 0
        attempt = Attempt(
            task.id, 1, f"{loan.handle}-{ask.key}", BORROWED, loan.handle, slot, weight, now
        )
        self._ledger.start(task, attempt)
        del loan.asks[ask.key]
        db.on_rollback(partial(loan.asks.__setitem__, ask.key, ask))
        db.on_commit(partial(self._hand_over, loan, attempt))

    def release(self, attempt: Attempt) -> None:
        loan = self._loans[attempt.handle]
        del loan.held[_key(attempt)]
        if loan.link:
            loan.recorded.append(_key(attempt))

    def tell(self) -> None:
        for loan in self._loans.values():
            if loan.link and (loan.granted or loan.recorded):
                loan.link.send({"granted": loan.granted, "recorded": loan.recorded})
                loan.granted, loan.recorded = [], []

    def _hand_over(self, loan: Loan, attempt: Attempt) -> None:
        loan.held[_key(attempt)] = attempt
        loan.granted.append((_key(attempt), self._token_for_command(loan, attempt)))

    def _token_for_command(self, loan: Loan, attempt: Attempt) -> str:
        """That of the slot which the command really sits in, and so can lend."""
        return attempt.token if attempt.weight else loan.within or attempt.token

    def _watch_over(self, loan: Loan) -> None:
        """While a borrower is not connected, only its lock tells whether it lives."""
        if loan.link or self._loans.get(loan.handle) is not loan:
            return
        if not loan.held:
            self._lock_files.remove(self._loans.pop(loan.handle).handle)
            return
        if not self._lock_files.is_held(loan.handle):
            for attempt in loan.held.values():
                lost = Result("lost", "its fan-out ended without reporting the result")
                self._inbox.report(attempt.token, lost)
        self._loop.call_later(_POLL, partial(self._watch_over, loan))


def _key(attempt: Attempt) -> int:
    return int(attempt.token.rpartition("-")[2])
