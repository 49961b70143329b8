"""Finding tasks while the daemon runs, counting the files that it has yet to take."""

from collections.abc import Generator, Sequence

from spoold.daemon.api import access, finding
from spoold.daemon.api.access import Caller
from spoold.daemon.api.reports import Survey
from spoold.daemon.api.server import Answering
from spoold.daemon.parts import Parts
from spoold.errors import NotAllowed, Refusal
from spoold.intake import directory
from spoold.intake.settling import PendingFile
from spoold.model.names import is_glob
from spoold.protocol.messages import Find, Taken
from spoold.store.history import History

_PIECE = 500


def surveys(
    parts: Parts, caller: Caller, only: str | None = None, *, whole: bool = False
) -> Generator[None, None, dict[str, Survey]]:
    """By a fresh scan, so that a command sees the file that was copied in just before it.

    With `whole`, a spool that is out of service is an error, lest its drops pass for done.
    """
    found = {}
    for name in [only] if only else list(parts.queues.config.queues):
        queue = parts.queues.config.queues.get(name)
        if not queue or not access.may_drop(caller, queue):
            continue
        try:
            spool = parts.spools.verified(queue)
        except Refusal:
            if whole:
                raise
            found[name] = Survey(*directory.survey(queue))
        else:
            found[name] = Survey(spool.settling.by_name, (yield from spool.scan(thorough=True)))
    return found


def find(parts: Parts, caller: Caller, request: Find) -> Answering:
    history = History(parts.db, caller.viewer)
    parts.queues.require_known(request.queue, history)
    _refuse_stranger(parts, caller, history)
    if request.patterns:
        return (yield from _find_named(parts, caller, request))
    # The scan takes turns, and no task that is accepted or ends in between may be missed.
    ids, first = history.unfinished(request.queue), history.last_id()
    if request.since is not None:
        queues = [request.queue] if request.queue else history.tallies()
        ids += [each for queue in queues for each in history.ended_since(queue, request.since)]
    seen = yield from surveys(parts, caller, request.queue, whole=True)
    ids += history.accepted_after(first, request.queue)
    drops = [(queue, name) for queue, survey in seen.items() for name in survey.drops]
    return {"ids": ids, "drops": drops, "mark": history.last_id()}


def _refuse_stranger(parts: Parts, caller: Caller, history: History) -> None:
    """Who forgets sudo sees no tasks, and `spoold wait` would tell them that all went well."""
    queues = parts.queues.config.queues.values()
    if not any(access.may_borrow(caller, queue) for queue in queues) and not history.tallies():
        raise NotAllowed('you have no tasks here. Use sudo, or join the group "spoold".')


def _find_named(parts: Parts, caller: Caller, request: Find) -> Answering:
    history = History(parts.db, caller.viewer)
    seen = yield from surveys(parts, caller, request.queue)
    mark = history.last_id()
    ids: dict[int, None] = {}
    drops: dict[finding.Drop, None] = {}
    for number, pattern in enumerate(dict.fromkeys(request.patterns)):
        if number and (is_glob(pattern) or not number % _PIECE):
            yield None
        found = finding.find(pattern, request.queue, history, seen)
        ids |= dict.fromkeys(found[0])
        drops |= dict.fromkeys(found[1])
    return {"ids": list(ids), "drops": list(drops), "mark": mark}


def taken(parts: Parts, caller: Caller, request: Taken) -> Answering:
    history = History(parts.db, caller.viewer)
    ids: list[int] = []
    vanished: list[str] = []

    def pending(queue: str, name: str) -> Sequence[PendingFile]:
        spool = parts.spools.open.get(queue)
        if not spool or not access.may_drop(caller, spool.queue):
            return ()
        return spool.settling.by_name.get(name, ())

    def cancel() -> None:
        for drop in request.drops if request.cancel else ():
            for pending_file in pending(*drop):
                pending_file.is_cancelled = True

    cancel()
    for queue in {queue for queue, _ in request.drops}:
        yield from surveys(parts, caller, queue, whole=True)  # an earlier daemon may have seen them
    cancel()
    for number, (queue, name) in enumerate(request.drops, 1):
        if pending(queue, name) or not number % _PIECE:
            yield lambda: not pending(queue, name)  # noqa: B023
        arrived = history.arrived(queue, name, request.mark)
        ids += arrived
        if not arrived:
            vanished.append(name)
    return {"ids": ids, "vanished": vanished}
