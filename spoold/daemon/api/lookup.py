"""What a TASK on the command line means, given the tasks and the files that are yet to be taken."""

from typing import Protocol

from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.errors import NotAllowed, NotFound, Refusal
from spoold.intake.survey import Empty, Survey
from spoold.model import names
from spoold.protocol.queries import Arrived, Find, Found, Taken
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.store.history import History
from spoold.system.loop import Coroutine, Steps

_PIECE = 500  # names that are looked up in one turn of the loop

Drop = tuple[str, str]  # a queue and a file's name


class SpoolView(Protocol):
    """The spools as intake knows them or, while no daemon runs, as they are on disk."""

    def survey(self, queues: list[str], *, whole: bool) -> Steps[dict[str, Survey]]: ...
    def until_taken(self, drops: list[Drop], *, cancel: bool) -> Coroutine: ...


class Lookup:
    """Turns the names and globs that commands are given into ids."""

    def __init__(self, scheduler: Scheduler, spools: SpoolView) -> None:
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
        queues = [name for name, uid in visible.items() if owner in (None, uid)]
        return self._spools.survey(queues, whole=whole)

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
            return (yield from self._find_named(caller, request, history))
        # The scan takes turns, and no task that is accepted or ends in between may be missed.
        ids, first = history.unfinished(request.queue), history.last_id()
        if request.since is not None:
            queues = [request.queue] if request.queue else history.tallies()
            ids += [each for queue in queues for each in history.ended_since(queue, request.since)]
        if session := request.session:
            users, droppers = (caller.uid, session.uid), self._visible(caller, request.queue)
            ids += history.unacknowledged(
                caller.session(session.id), session.began, request.queue, users, droppers
            )
        seen = yield from self.surveys(caller, request.queue, request.owner, whole=True)
        ids += history.accepted_after(first, request.queue)
        drops = [(queue, name) for queue, survey in seen.items() for name in survey.drops]
        return Found(ids, drops, history.last_id())

    def _refuse_stranger(self, caller: Caller, history: History) -> None:
        """Refuse a caller who forgot sudo, since seeing no tasks would pass for success."""
        queues = self._queues.config.queues.values()
        if not any(access.may_borrow(caller, queue) for queue in queues) and not history.tallies():
            raise NotAllowed('you have no tasks here. Use sudo, or join the group "spoold".')

    def _find_named(self, caller: Caller, request: Find, history: History) -> Steps[Found]:
        seen = yield from self.surveys(caller, request.queue, request.owner)
        mark = history.last_id()
        ids: dict[int, None] = {}
        drops: dict[Drop, None] = {}
        for number, pattern in enumerate(dict.fromkeys(request.patterns)):
            if number and (names.is_glob(pattern) or not number % _PIECE):
                yield None
            its_ids, its_drops = _meaning(pattern, request.queue, history, seen)
            ids |= dict.fromkeys(its_ids)
            drops |= dict.fromkeys(its_drops)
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


def _meaning(
    pattern: str, queue: str | None, history: History, surveys: dict[str, Survey]
) -> tuple[list[int], list[Drop]]:
    """Return the tasks and the drops that a pattern means. A drop is newer than its namesakes."""
    found = history.matching(pattern, queue)
    if [str(task.id) for task in found] == [pattern]:
        return [found[0].id], []
    drops = [(q, name) for q, seen in surveys.items() for name in names.among(pattern, seen.drops)]
    _refuse_left_alone(pattern, surveys, anything_else=bool(found or drops))
    if not found and not drops:
        hint = " of yours. Use sudo to see everyone's" if history.viewer else ""
        if "/" in pattern:
            hint = ". A script's task is named by its base name, without the directory"
        what = f"task {pattern}" if names.is_id(pattern) else f'task named "{pattern[:300]}"'
        raise NotFound(f"there is no {what}{hint}.")
    replaced = {text.unicode(name) for _, name in drops}
    return [task.id for task in found if task.name not in replaced], drops


def _refuse_left_alone(pattern: str, surveys: dict[str, Survey], anything_else: bool) -> None:
    """Refuse a pattern that means a file which will not run.

    `job*` is not spoilt by an editor's `job.sh~`, but it is by an empty `job.sh`.
    """
    for queue, survey in surveys.items():
        left_alone = survey.left_alone
        for name in names.among(pattern, left_alone):
            if name == pattern or isinstance(left_alone[name], Empty) or not anything_else:
                raise Refusal(
                    f'"{name}" lies in the spool of queue "{queue}" and will not run: '
                    f"{left_alone[name]}."
                )
