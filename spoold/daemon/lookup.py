"""Finding tasks while the daemon runs, counting the files that it has yet to take."""

from collections.abc import Generator

from spoold.daemon import access, finding
from spoold.daemon.access import Caller
from spoold.daemon.parts import Parts
from spoold.daemon.reports import Survey
from spoold.daemon.server import Answering
from spoold.protocol.messages import Find, Taken
from spoold.store.history import History

_PIECE = 500


def surveys(
    parts: Parts, caller: Caller, only: str | None = None
) -> Generator[None, None, dict[str, Survey]]:
    """By a fresh scan, so that a command sees the file that was copied in just before it."""
    found = {}
    for name, spool in list(parts.spools.open.items()):
        if only in (None, name) and access.may_drop(caller, spool.queue) and spool.is_open:
            found[name] = Survey(spool.settling.by_name, (yield from spool.scan()))
    return found


def find(parts: Parts, caller: Caller, request: Find) -> Answering:
    history = History(parts.db, caller.viewer)
    queues = [request.queue] if request.queue else list(history.tallies())
    if request.queue and request.queue not in history.tallies():
        parts.queues.named(request.queue)
    if request.patterns:
        seen = yield from surveys(parts, caller, request.queue)
        ids, drops = finding.find(request.patterns, request.queue, history, seen)
        return {"ids": ids, "drops": drops, "mark": history.last_id()}
    # The scan takes turns, and no task that is accepted or ends in between may be missed.
    ids, first = history.unfinished(request.queue), history.last_id()
    if request.since is not None:
        ids += [each for queue in queues for each in history.ended_since(queue, request.since)]
    seen = yield from surveys(parts, caller, request.queue)
    ids += history.accepted_after(first, request.queue)
    if own := parts.ledger.running.get(request.token or ""):
        # Any task that is itself waiting may be waiting for this one.
        ids = sorted(set(ids) - history.downstream([own.task.id, *parts.waits.lenders()]))
    drops = [(queue, name) for queue, survey in seen.items() for name in survey.drops]
    return {"ids": ids, "drops": drops, "mark": history.last_id()}


def taken(parts: Parts, caller: Caller, request: Taken) -> Answering:
    history = History(parts.db, caller.viewer)
    ids: list[int] = []
    vanished: list[str] = []
    yield from surveys(parts, caller)  # this daemon may be newer than the one that saw them

    def is_pending(queue: str, name: str) -> bool:
        spool = parts.spools.open.get(queue)
        return bool(
            spool and access.may_drop(caller, spool.queue) and name in spool.settling.by_name
        )

    for number, (queue, name) in enumerate(request.drops, 1):
        if is_pending(queue, name) or not number % _PIECE:
            yield lambda: not is_pending(queue, name)  # noqa: B023
        arrived = history.arrived(queue, name, request.mark)
        ids += arrived
        if not arrived:
            vanished.append(name)
    return {"ids": ids, "vanished": vanished}
