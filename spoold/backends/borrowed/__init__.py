"""Attempts that fan-outs start themselves, in slots that they borrow from a queue."""

import os
import socket
import time
from collections.abc import Callable, Collection, Iterator

from spoold.backends.borrowed.borrower import PREFIX, Ask, Borrower, Holder, lineage
from spoold.backends.borrowed.reclaiming import Reclaimer
from spoold.backends.interface import Report, Supervisor
from spoold.backends.lock_files import LockFiles
from spoold.config.keys import MAX_SLOTS
from spoold.model import schedule
from spoold.model.launch import Result
from spoold.protocol import messages
from spoold.protocol.slots import REUSE_PERIOD, Borrow, Lease, SlotNews, SlotUpdate
from spoold.system import channel
from spoold.system.channel import BadMessage, Channel
from spoold.system.loop import Callback, Flag, Loop

__all__ = ["BORROWED", "Ask", "BorrowedBackend", "Borrower", "lineage"]

BORROWED = "borrowed"  # the back end's name in an attempt's row

_LONGEST_TEXT, _MOST_GUESTS = 2000, 1000
_ENDINGS = ("exit", "timeout", "postponed")
_MAX_AGE = 60.0  # a time that a fan-out reports is taken to be at most this long ago


class BorrowedBackend(Supervisor):
    """Keeps the fan-outs that borrow, with their requests and the commands that they run.

    Each fan-out holds a lock file, which the kernel frees when it dies, so no slot leaks. A command
    is in `held` from the commit of its start to that of its end. This class only says which
    command is nested in which, and what each waits for. The scheduler's `Loans` lends the slots.
    """

    def __init__(self, loop: Loop, lock_files: LockFiles, report: Report) -> None:
        self.has_news = False  # a borrower has asked for a slot, or waits for an answer
        self._loop = loop
        self._lock_files = lock_files
        self._report = report
        self._reclaimer = Reclaimer(loop, lock_files, report, self._after_look)
        self._borrowers: dict[str, Borrower] = {}  # by handle
        self._held_up: dict[int, list[tuple[Borrower, Holder]]] = {}  # by the pid they wait for
        self.on_change: Callback = lambda: None  # `nesting` or `held_up_by` has another answer

    # What the socket calls.

    def open(self, request: Borrow, uid: int, pid: int, link: Channel, slots: int) -> Borrower:
        """Take on a fan-out, and answer its request, since a new lock file goes with the answer."""
        prefix = f"{PREFIX}{uid}-"
        borrower = self._borrowers.get(request.handle or "")
        if borrower and borrower.handle.startswith(prefix) and not borrower.link:
            link.send(*messages.encode(Lease(borrower.handle, slots)))
            borrower.news.cancelled.extend(k for k, h in borrower.held.items() if h.is_cancelled)
            self.has_news = True
        else:
            borrower = Borrower(f"{prefix}{pid}-{os.urandom(12).hex()}")
            fd = self._lock_files.create(borrower.handle, os.O_RDONLY)
            self._borrowers[borrower.handle] = borrower
            self._reclaimer.watch(borrower)
            try:
                answer = channel.encode(*messages.encode(Lease(borrower.handle, slots)))
                socket.send_fds(link.socket, [answer], [fd])
            finally:
                os.close(fd)
        borrower.link, borrower.uid, borrower.pid = link, uid, pid
        borrower.queue, borrower.within = request.queue, request.token
        link.on_close.append(lambda: self._disconnected(borrower))
        if borrower.held:
            self.on_change()
        return borrower

    def update(self, borrower: Borrower, request: SlotUpdate, last_id: int) -> None:
        """Take in a fan-out's new requests and results."""
        news = borrower.news
        _check(request)
        for key, name, command, weight, priority, asker in request.asks:
            if borrower.holder(key):  # granted by a daemon that died before it answered
                news.granted.append((key, False))
            else:
                ask = Ask(borrower, key, name, command, weight, priority, asker, last_id)
                borrower.asks[key] = ask
        self._add_reuses(borrower, request)
        for key, pid, asker, guests, is_stalled in request.running:
            if holder := borrower.holder(key):
                holder.pid, holder.asker, holder.guests = pid, asker, guests[:_MOST_GUESTS]
                holder.is_stalled = is_stalled
                self.has_news |= bool(guests)
        if request.running:
            self._index()
        for key, ending, exit_code, signal, ended in request.returns:
            borrower.asks.pop(key, None)
            if holder := borrower.holder(key):
                self._report(holder.token, _result(holder, ending, exit_code, signal, ended))
            else:
                news.recorded.append(key)
        if request.asks or request.returns:
            self.has_news = borrower.awaits_news = True
        if sum(map(len, (borrower.asks, news.granted, news.recorded))) > 3 * MAX_SLOTS:
            raise BadMessage(f"a fan-out may ask for at most {MAX_SLOTS:,} slots at once.")

    def nesting(self, token: str | None) -> list[str]:
        """Return a process's attempt, the one that its fan-out runs in, and so on outwards.

        A command that has ended is left out, since what it left behind may still have its token.
        """
        found: dict[str, bool] = {}
        while token and token not in found:
            handle, key = _split(token)
            borrower = self._borrowers.get(handle)
            found[token] = not borrower or key > borrower.newest or key in borrower.held
            token = borrower.within if borrower else None
        return [token for token, is_running in found.items() if is_running]

    def held_up_by(self, lineage: Callable[[], set[int]]) -> Iterator[tuple[Borrower, Holder]]:
        """Yield the commands that a process is part of, or that wait for it through a pipe."""
        for pid in lineage() if self._held_up else ():
            yield from self._held_up.get(pid, ())

    def expects(self, token: str | None, uid: int) -> bool:
        """Tell whether this is a user's command that reused a slot and is not yet recorded."""
        handle, key = _split(token or "")
        borrower = self._borrowers.get(handle)
        return bool(borrower and uid in (0, borrower.uid) and key > borrower.newest)

    def outlast_reuse(self) -> Iterator[Flag]:
        """Wait until no fan-out may reuse a slot under a permission that it already has."""
        last = max((each.reuse_until for each in self._borrowers.values()), default=0)
        if (left := last - time.monotonic()) > 0:
            yield self._loop.after(left)

    # What the dispatcher calls.

    def borrowers(self) -> Collection[Borrower]:
        return self._borrowers.values()

    def reuses(self, now: float) -> list[tuple[Ask, float]]:
        """Return, in order, each command that has taken over a slot, and the time when it did."""
        asks = (ask for borrower in self._borrowers.values() for ask in borrower.reuses.values())
        return [(ask, now - _age(ask.holder.began or 0)) for ask in asks]

    def asks(self) -> dict[str, list[Ask]]:
        """Return the requests for each queue, in order, each with the hosts that it may have."""
        found: dict[str, list[Ask]] = {}
        for borrower in self._borrowers.values():
            if borrower.is_suspended or not borrower.asks:
                continue
            around = self.nesting(borrower.within)[:1]
            askers = {ask.asker for ask in borrower.asks.values()}
            hosts = {asker: [*around, *self._hosts_for(borrower, asker)] for asker in askers}
            for ask in borrower.asks.values():
                ask.hosts = hosts[ask.asker]
                found.setdefault(borrower.queue, []).append(ask)
        return {queue: sorted(asks, key=schedule.order) for queue, asks in found.items()}

    def start(self, ask: Ask) -> None:
        """Let a command begin, or note that one which has begun is now recorded."""
        borrower, holder = ask.borrower, ask.holder
        borrower.held[ask.key] = holder
        borrower.newest = max(borrower.newest, ask.key)
        holder.is_guest = not ask.weight
        if not borrower.reuses.pop(ask.key, None):
            del borrower.asks[ask.key]
            borrower.news.granted.append((ask.key, not holder.is_guest))
        self._reclaimer.watch(borrower)

    def flush(self, is_uncontested: Callable[[str], bool]) -> None:
        """Send each fan-out all that a turn has brought for it, in one message.

        While nothing else waits in its queue, it may reuse its slots without asking.
        """
        self.has_news, now = False, time.monotonic()
        asked = {borrower.queue for borrower in self._borrowers.values() if borrower.asks}
        for borrower in self._borrowers.values():
            has_news = borrower.awaits_news or any(borrower.news)
            if not borrower.link or not (has_news or borrower.reuse_until > now):
                continue
            may_reuse = borrower.queue not in asked and is_uncontested(borrower.queue)
            if has_news or not may_reuse:
                borrower.reuse_until = now + REUSE_PERIOD if may_reuse else 0
                news = borrower.news._replace(reuse_until=borrower.reuse_until)
                borrower.link.send(*messages.encode(news))
                borrower.news, borrower.awaits_news = SlotNews([], [], []), False

    def adopt(self, handle: str, token: str) -> None:
        pid = "".join(handle.split("-")[2:-1])  # the first release's handles have none
        borrower = self._borrowers.setdefault(handle, Borrower(handle, int(pid or 0)))
        _, key = _split(token)
        borrower.held[key] = Holder(token)
        borrower.newest = max(borrower.newest, key)

    def resume(self) -> None:
        for name in self._lock_files.names() - self._borrowers.keys():
            if name.startswith(PREFIX):
                self._lock_files.remove(name)
        for borrower in self._borrowers.values():
            self._reclaimer.watch(borrower)

    def cancel(self, token: str) -> None:
        """Have a fan-out end a command. The slot comes back within a bound, whatever it does."""
        handle, key = _split(token)
        borrower = self._borrowers[handle]
        if (holder := borrower.held.get(key)) and not holder.is_cancelled:
            holder.is_cancelled = True
            self._reclaimer.cancel(borrower, key)
            if borrower.link:  # at once, since `flush` is not called while the disk is full
                news = borrower.news._replace(cancelled=[*borrower.news.cancelled, key])
                borrower.link.send(*messages.encode(news))
                borrower.news = SlotNews([], [], [])

    def release(self, token: str) -> None:
        handle, key = _split(token)
        borrower = self._borrowers[handle]
        if borrower.held.pop(key, None) and borrower.link:
            borrower.news.recorded.append(key)

    def _add_reuses(self, borrower: Borrower, request: SlotUpdate) -> None:
        """Note each command that has taken the slot of one which this request returns."""
        vacated = {each[0] for each in request.returns}
        vacated -= {_split(each.follows)[1] for each in borrower.reuses.values()}
        for key, name, command, former_key, began in request.reuses:
            former = borrower.holder(former_key) if former_key in vacated else None
            is_new = not borrower.holder(key) and key not in borrower.asks
            if former and not former.is_guest and is_new:
                vacated.remove(former_key)
                ask = borrower.reuses[key] = Ask(borrower, key, name, command, follows=former.token)
                ask.holder.began = time.monotonic() - _age(began)

    def _index(self) -> None:
        """Note which processes hold up each command: its own, and its guests."""
        self._held_up = {}
        for borrower in self._borrowers.values():
            for holder in filter(None, map(borrower.holder, [*borrower.held, *borrower.reuses])):
                for pid in [holder.pid, *holder.guests]:
                    self._held_up.setdefault(pid, []).append((borrower, holder))
        self.on_change()

    def _hosts_for(self, borrower: Borrower, asker: int) -> Iterator[str]:
        """Yield the tokens of the commands in a fan-out's queue that its asker holds up."""
        for owner, holder in self.held_up_by(lambda: borrower.lineage_of(asker)):
            is_sibling = owner is borrower and holder.asker == asker
            if owner.queue == borrower.queue and not is_sibling:
                yield holder.token

    def _disconnected(self, borrower: Borrower) -> None:
        borrower.link, borrower.asks, borrower.news = None, {}, SlotNews([], [], [])
        self._reclaimer.look(borrower)

    def _after_look(self, borrower: Borrower) -> None:
        """Forget a fan-out that has gone, and serve one that is no longer suspended."""
        if not (borrower.link or borrower.held):
            if self._borrowers.pop(borrower.handle, None):
                self._lock_files.remove(borrower.handle)
                self._index()
        elif borrower.asks and not borrower.is_suspended:
            self.has_news = True


def _split(token: str) -> tuple[str, int]:
    """Return the handle and the key in a token."""
    handle, _, key = token.rpartition("-")
    return handle, int(key) if key.isascii() and key.isdigit() and len(key) < 20 else 0


def _check(request: SlotUpdate) -> None:
    """Refuse a garbled request before any of it has had an effect."""
    commands = [ask[:3] for ask in request.asks] + [reuse[:3] for reuse in request.reuses]
    if (
        any(key < 0 or len(name) + len(text) > _LONGEST_TEXT for key, name, text in commands)
        or any(weight < 1 for _, _, _, weight, _, _ in request.asks)
        or any(ending not in _ENDINGS for _, ending, _, _, _ in request.returns)
    ):
        raise BadMessage("the request about borrowed slots is garbled.")


def _age(moment: float) -> float:
    return min(max(time.monotonic() - moment, 0), _MAX_AGE)


def _result(
    holder: Holder, ending: str, exit_code: int | None, signal: int | None, ended: float
) -> Result:
    if ending == "postponed":
        return Result("cancel", "it got a slot, and was not started")
    age = _age(ended)
    duration = None if holder.began is None else max(time.monotonic() - age - holder.began, 0)
    result = Result("exit", None, exit_code, signal, time.time() - age, duration)
    if exit_code is None and signal is None:
        result = result._replace(note="only the script that ran it knows its exit status")
    if holder.is_cancelled and exit_code != 0:
        return result._replace(ending="cancel")
    return result._replace(ending="timeout") if ending == "timeout" else result
