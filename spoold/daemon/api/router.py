"""Which part of the daemon answers each request."""

from collections.abc import Callable
from functools import partial

from spoold.channel import BadMessage
from spoold.daemon.api import access, control, lookup, submission
from spoold.daemon.api.access import Caller
from spoold.daemon.api.reports import Live, Reports
from spoold.daemon.api.server import Answering, Connection
from spoold.daemon.lending import Loan
from spoold.daemon.parts import Parts
from spoold.errors import Refusal
from spoold.model.task import Attempt
from spoold.protocol import messages
from spoold.protocol.documents import Document
from spoold.protocol.messages import Request
from spoold.store.database import Unavailable
from spoold.store.history import History


class Requests:
    def __init__(self, parts: Parts, reload: Callable[[], None]) -> None:
        self._parts = parts
        self._reload = reload
        self._loans: dict[Connection, Loan] = {}

    def handle(self, connection: Connection, request: Request, payload: bytes) -> Answering:
        try:
            return (yield from self._route(connection, request, payload))
        except Unavailable as error:
            self._parts.health.report("a request was refused", str(error), lasting=10)
            raise

    def _route(self, connection: Connection, request: Request, payload: bytes) -> Answering:
        parts, caller = self._parts, connection.caller
        if isinstance(request, messages.Borrow | messages.Wait):
            request = request._replace(token=self._enclosing(caller, request.token))
        match request:
            case messages.SlotUpdate() | messages.Borrow():
                self._lend(connection, request)
                return None
            case messages.Submit():
                return (yield from submission.submit(parts, caller, request, payload))
            case messages.Find():
                return (yield from lookup.find(parts, caller, request))
            case messages.Taken():
                return (yield from lookup.taken(parts, caller, request))
            case messages.Wait():
                history = History(parts.db, caller.viewer)
                return (yield from parts.waits.wait(request, history, partial(_show, connection)))
            case messages.Status():
                surveys = yield from lookup.surveys(parts, caller)
                return self._reports(caller).status(request, surveys)
            case messages.Cancel() | messages.Retry():
                return (yield from control.cancel_or_retry(parts, caller, request))
            case messages.Pause() | messages.Slots() | messages.Prune() | messages.Reload():
                access.require_admin(caller)
                return (yield from self._administer(caller, request))
        return self._reports(caller).answer(request)

    def _enclosing(self, caller: Caller, claimed: str | None) -> str | None:
        """The attempt that the caller runs in, also where sudo has cleared its token."""
        parts = self._parts
        running = parts.ledger.running.get(claimed or "")
        if running and History(parts.db, caller.viewer).sees(running.task):
            return claimed
        found = (backend.enclosing(caller.pid) for backend in parts.backends.values())
        return next(filter(parts.ledger.running.__contains__, found), None)

    def _administer(self, caller: Caller, request: Request) -> Answering:
        match request:
            case messages.Pause():
                return control.pause(self._parts, caller, request)
            case messages.Slots():
                return control.resize(self._parts, caller, request)
            case messages.Prune():
                return (yield from control.prune(self._parts, request))
        self._reload()
        return {"reloaded": self._parts.paths.config}

    def _lend(self, connection: Connection, request: messages.Borrow | messages.SlotUpdate) -> None:
        parts, loan = self._parts, self._loans.get(connection)
        if isinstance(request, messages.SlotUpdate) and loan:
            parts.lending.trade(loan, request)
        elif isinstance(request, messages.Borrow) and not loan:
            queue = parts.queues.named(request.queue)
            access.require_borrower(connection.caller, queue)
            if not parts.backends[queue.backend].lends_slots:
                raise Refusal(
                    f'queue "{queue.name}" runs its tasks through {queue.backend}, '
                    "so it has no slots to lend. Submit a batch to it."
                )
            slots = parts.queues.slots(queue)
            loan = parts.lending.open(request, connection.caller, connection.channel, slots)
            self._loans[connection] = loan
            connection.on_close = lambda: parts.lending.close(self._loans.pop(connection))
        else:
            raise BadMessage("slots are borrowed once on a connection, and then traded.")

    def _reports(self, caller: Caller) -> Reports:
        parts = self._parts
        troubles = parts.health.current()
        if troubles and not caller.is_admin:  # they may name other users' files
            troubles = ["something is wrong; `sudo spoold status` says what"]
        history = History(parts.db, caller.viewer)
        return Reports(history, parts.queues, parts.paths, Live(troubles, self._describe))

    def _describe(self, attempt: Attempt) -> dict[str, str]:
        backend = self._parts.backends.get(attempt.backend)
        return backend.describe(attempt.token) if backend else {}


def _show(connection: Connection, progress: Document) -> None:
    if not connection.channel.congested:
        connection.channel.send({"progress": progress})
