"""Finding tasks while the daemon runs, counting the files that it has yet to take."""

from spoold.daemon.api import access, finding
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.errors import NotAllowed
from spoold.intake.spools import Spools
from spoold.intake.survey import Survey
from spoold.model.names import is_glob
from spoold.protocol.queries import Arrived, Find, Found, Taken
from spoold.scheduler.core import Scheduler
from spoold.store.history import History
from spoold.system.loop import Steps

_PIECE = 500


class Lookup:
    """Turns the names and globs that commands are given into ids."""

    def __init__(self, scheduler: Scheduler, spools: Spools) -> None:
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._spools = spools

    def surveys(
        self,
        caller: Caller,
        only: str | None = None,
        owner: int | None = None,
        *,
        whole: bool = False,
    ) -> Steps[dict[str, Survey]]:
        """Scan the spools that the caller may see, so that a file copied just now is counted."""
        visible = self._visible(caller, only)
        names = [name for name, uid in visible.items() if owner in (None, uid)]
        return self._spools.survey(names, whole=whole)

    def _visible(self, caller: Caller, only: str | None) -> dict[str, int]:
        """Return the queues that the caller may drop in, each with the user of its drops."""
        queues = self._queues.config.queues.values()
        return {
            q.name: q.uid for q in queues if only in (None, q.name) and access.may_drop(caller, q)
        }

    @answers(Find)
    def _find(self, caller: Caller, request: Find) -> Steps[Found]:
        history = History(self._db, caller.viewer, request.owner)
        history.require_queue(request.queue, self._queues.config.queues)
        self._refuse_stranger(caller, history)
        if request.patterns:
            return (yield from self._find_named(caller, request))
        # The scan takes turns, and no task that is accepted or ends in between may be missed.
        ids, first = history.unfinished(request.queue), history.last_id()
        if request.since is not None:
            queues = [request.queue] if request.queue else history.tallies()
            ids += [each for queue in queues for each in history.ended_since(queue, request.since)]
        if session := request.session:
            users, droppers = (caller.uid, session.uid), self._visible(caller, request.queue)
            ids += history.untold(
                caller.session(session.id), session.began, request.queue, users, droppers
            )
        seen = yield from self.surveys(caller, request.queue, request.owner, whole=True)
        ids += history.accepted_after(first, request.queue)
        drops = [(queue, name) for queue, survey in seen.items() for name in survey.drops]
        return Found(ids, drops, history.last_id())

    def _refuse_stranger(self, caller: Caller, history: History) -> None:
        """Refuse one who forgot sudo: they see no tasks, and would be told that all went well."""
        queues = self._queues.config.queues.values()
        if not any(access.may_borrow(caller, queue) for queue in queues) and not history.tallies():
            raise NotAllowed('you have no tasks here. Use sudo, or join the group "spoold".')

    def _find_named(self, caller: Caller, request: Find) -> Steps[Found]:
        history = History(self._db, caller.viewer, request.owner)
        seen = yield from self.surveys(caller, request.queue, request.owner)
        mark = history.last_id()
        ids: dict[int, None] = {}
        drops: dict[finding.Drop, None] = {}
        for number, pattern in enumerate(dict.fromkeys(request.patterns)):
            if number and (is_glob(pattern) or not number % _PIECE):
                yield None
            found = finding.find(pattern, request.queue, history, seen)
            ids |= dict.fromkeys(found[0])
            drops |= dict.fromkeys(found[1])
        return Found(list(ids), list(drops), mark)

    @answers(Taken)
    def _taken(self, caller: Caller, request: Taken) -> Steps[Arrived]:
        history, visible = History(self._db, caller.viewer), self._visible(caller, None)
        drops = [drop for drop in request.drops if drop[0] in visible]
        yield from self._spools.until_taken(drops, cancel=request.cancel)
        arrived = Arrived([], [])
        for number, (queue, name) in enumerate(request.drops, 1):
            if not number % _PIECE:
                yield None
            if ids := history.arrived(queue, name, request.mark):
                arrived.ids.extend(ids)
            else:
                arrived.vanished.append(name)
        return arrived
