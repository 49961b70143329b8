"""Answering a fan-out that borrows slots."""

from collections.abc import Mapping
from functools import partial

from spoold.backends.borrowed import BorrowedBackend, Borrower
from spoold.backends.interface import Backend
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import NoReply, answers
from spoold.daemon.api.waiting import Enclosure
from spoold.errors import Refusal
from spoold.protocol.slots import Borrow, SlotUpdate
from spoold.scheduler.core import Scheduler
from spoold.store import tasks
from spoold.system.channel import BadMessage, Channel

_OUT_OF_ORDER = "slots are borrowed once on a connection, and then updated."


class Lending:
    """Checks that a fan-out may borrow from its queue, and hands it to the back end.

    It holds one borrower for each connection that has borrowed, until that closes.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        borrowed: BorrowedBackend,
        backends: Mapping[str, Backend],
        enclosure: Enclosure,
    ) -> None:
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._loans = scheduler.waits.loans
        self._borrowed = borrowed
        self._backends = backends
        self._enclosure = enclosure
        self._borrowers: dict[Channel | None, Borrower] = {}

    @answers(Borrow)
    def _borrow(self, caller: Caller, request: Borrow) -> NoReply:
        if not (link := caller.channel) or link in self._borrowers:
            raise BadMessage(_OUT_OF_ORDER)
        queue = self._queues.named(request.queue)
        access.require_borrower(caller, queue)
        if not self._backends[queue.backend].lends_slots:
            raise Refusal(
                f'queue "{queue.name}" runs its tasks through {queue.backend}, '
                "so it has no slots to lend. Submit a batch to it."
            )
        if queue.systemd:
            raise Refusal(
                f'queue "{queue.name}" confines its tasks, so it has no slots to lend. '
                "Submit a batch to it."
            )
        request.token = self._enclosure(caller, request.token)
        slots = self._queues.slots(queue.name)
        borrower = self._borrowed.open(request, caller.uid, caller.pid, link, slots)
        if borrower.within:
            self._loans.reseat(map(borrower.token, borrower.held), borrower.within)
        self._borrowers[link] = borrower
        link.on_close.append(partial(self._borrowers.pop, link))
        return NoReply()

    @answers(SlotUpdate)
    def _update(self, caller: Caller, request: SlotUpdate) -> NoReply:
        if not (borrower := self._borrowers.get(caller.channel)):
            raise BadMessage(_OUT_OF_ORDER)
        self._borrowed.update(borrower, request, tasks.last_id(self._db) if request.asks else 0)
        return NoReply()
