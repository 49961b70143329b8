"""Answering the requests that change tasks and queues."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.keys import slot_count
from spoold.daemon.api import access, originals
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.errors import BadState, Refusal, kind_of
from spoold.model.options import OPTIONS
from spoold.model.task import Event, Task
from spoold.protocol import commands
from spoold.protocol.commands import Changed
from spoold.protocol.queries import ListOriginals, ListResumable, OriginalsPage, Resumable
from spoold.reporting import journal, text
from spoold.scheduler.core import Scheduler
from spoold.store import tasks
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.system.loop import Flag, Steps


class Control:
    """Answers `cancel`, `retry`, `priority`, `slots` and `reload`."""

    def __init__(
        self,
        scheduler: Scheduler,
        end_now: Callable[[Task], bool],
        reload: Callable[[], Steps[list[str]]],
        outlast_reuse: Callable[[], Iterable[Flag]],
    ) -> None:
        """Take `reload`, which reads the config again and returns the troubles that remain.

        `outlast_reuse` waits until no fan-out can still start a command without asking, so that a
        smaller number of slots holds by the time that it is answered.
        """
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._end_now = end_now
        self._reload_config = reload
        self._outlast_reuse = outlast_reuse
        self._retries: dict[History, list[tuple[int, int]]] = {}  # under way, with what they resume
        scheduler.observe(self._note_reopened, "reopened")

    @answers(commands.Cancel)
    def _cancel(self, caller: Caller, request: commands.Cancel) -> Steps[Changed]:
        cancel = partial(self._change, caller, request.ids, self._scheduler.cancel, "cancelled")
        try:
            return (yield from cancel())
        except Unavailable as error:  # it may be this very task that has filled the disk
            if self._db.release_reserve():
                with suppress(Unavailable):
                    return (yield from cancel())
            found = filter(
                History(self._db, caller.viewer).sees, tasks.unfinished_among(self._db, request.ids)
            )
            ended = [task for task in found if self._end_now(task)]
            if ended:
                raise Unavailable(
                    f"{error} What was running is ended; what is queued stays."
                ) from None
            raise

    @answers(ListOriginals)
    def _list_originals(self, caller: Caller, request: ListOriginals) -> Steps[OriginalsPage]:
        return originals.page(self._db, caller, request)

    @answers(ListResumable)
    def _list_resumable(self, caller: Caller, request: ListResumable) -> Resumable:
        return originals.resumable(self._db, self._queues.config, caller, request.ids)

    @answers(commands.Retry)
    def _retry(self, caller: Caller, request: commands.Retry) -> Steps[Changed]:
        were_unfinished = {task.id for task in tasks.unfinished_among(self._db, request.ids)}
        resumed_before = set(request.resumed)

        def retry(task: Task) -> None:
            if job := self._queues.config.job_of(self._scheduler.task(task.batch or task.id)):
                access.require_may_start(caller, job, task.uid)
            is_resumed_now = not task.ended_at and task.id not in were_unfinished
            if not is_resumed_now and task.id not in resumed_before:
                if task.reason and not request.as_submitted:
                    originals.require_current_command(self._db, self._queues.config, task)
                self._scheduler.retry(task)

        history = History(self._db, caller.viewer)
        self._retries[history] = []
        try:
            reply = yield from self._change(caller, request.ids, retry, "retried")
            return reply._replace(resumed=self._retries[history])
        finally:
            del self._retries[history]

    def _note_reopened(self, event: Event) -> None:
        """Add a task that was queued again to the ranges of ids that each retry will report."""
        task = event.task
        for history, ranges in self._retries.items():
            if history.sees(task):
                extends_last = ranges and ranges[-1][1] == task.id - 1
                first = ranges.pop()[0] if extends_last else task.id
                ranges.append((first, task.id))

    def _change(
        self, caller: Caller, ids: list[int], change: Callable[[Task], None], verb: str
    ) -> Steps[Changed]:
        """Change each task in one commit. One that cannot be changed does not stop the others."""
        history, reply = History(self._db, caller.viewer), Changed([], [], [])
        changed = []
        with self._db.transaction():
            for task_id in ids:
                with _noting_refusal(reply):
                    task = history.task(task_id)
                    change(task)
                    changed.append(task)
        _note_changes(caller, verb, changed, reply)
        batch_ids = {task.id if task.kind == "batch" else task.batch for task in changed}
        for batch in filter(None, batch_ids):  # so that the next command sees the change
            yield partial(self._scheduler.batches.is_settled, batch)
        return reply

    @answers(commands.Prioritize)
    def _prioritize(self, caller: Caller, request: commands.Prioritize) -> Steps[Changed]:
        OPTIONS["priority"].parse(request.priority)
        history, reply = History(self._db, caller.viewer), Changed([], [], [])
        changed = []
        for task_id in request.ids:
            with _noting_refusal(reply):
                task = history.task(task_id)
                yield from self._scheduler.prioritize(task, request.priority)
                changed.append(task)
            yield None
        _note_changes(caller, f"gave priority {request.priority} to", changed, reply)
        return reply

    @answers(commands.Acknowledge)
    def _acknowledge(self, caller: Caller, request: commands.Acknowledge) -> None:
        with self._db.transaction():
            History(self._db, caller.viewer).acknowledge(
                caller.session(request.session), request.ids
            )

    @answers(commands.Resize)
    def _resize(self, caller: Caller, request: commands.Resize) -> Steps[commands.Resized]:
        access.require_admin(caller)
        queue = self._queues.named(request.queue or DEFAULT_QUEUE)
        self._queues.resize(queue, slot_count(request.slots))
        _log(caller, f"gave queue {queue.name} {text.count(request.slots, 'slot')}")
        yield from self._outlast_reuse()
        return commands.Resized(queue.name)

    @answers(commands.Reload)
    def _reload(self, caller: Caller, request: commands.Reload) -> Steps[commands.Reloaded]:
        access.require_admin(caller)
        troubles = yield from self._reload_config()
        yield from self._outlast_reuse()
        return commands.Reloaded(troubles)


@contextmanager
def _noting_refusal(reply: Changed) -> Iterator[None]:
    """Put the refusal to change one task into the reply. A fault of the state is raised."""
    try:
        yield
    except (Unavailable, BadState):
        raise
    except Refusal as refusal:
        reply.refused.append((kind_of(refusal), str(refusal)))


def _note_changes(caller: Caller, verb: str, changed: list[Task], reply: Changed) -> None:
    """Name the changed tasks in the reply and in the journal."""
    reply.changed.extend(task.label for task in changed)
    if len(changed) == 1:
        _log(caller, f"{verb} {changed[0].label}", changed[0])
    elif changed:
        _log(caller, f"{verb} {text.count(len(changed), 'task')}")


def _log(caller: Caller, action: str, task: Task | None = None) -> None:
    journal.info(f"{accounts.user_name(caller.uid)} {action}", task)
