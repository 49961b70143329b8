"""Answering the requests that change tasks and queues."""

from collections.abc import Callable

from spoold import journal, text
from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.keys import QUEUE_KEYS
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import Answering, Router
from spoold.errors import BadState, Refusal
from spoold.model.task import Task
from spoold.protocol.commands import Cancel, Changed, Pause, QueueNames, Reload, Resize, Retry
from spoold.scheduler.core import Scheduler
from spoold.store import tasks
from spoold.store.database import Unavailable
from spoold.store.history import History


class Control:
    def __init__(
        self, scheduler: Scheduler, end_now: Callable[[Task], bool], reload: Callable[[], None]
    ) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._end_now = end_now
        self._reload_config = reload

    def register(self, router: Router) -> None:
        router.add(Cancel, self._cancel)
        router.add(Retry, self._retry)
        router.add(Pause, self._pause)
        router.add(Resize, self._resize)
        router.add(Reload, self._reload)

    def _cancel(self, caller: Caller, request: Cancel) -> Answering[Changed]:
        try:
            return (
                yield from self._change(caller, request.ids, self._scheduler.cancel, "cancelled")
            )
        except Unavailable as error:  # it may be this very task that has filled the disk
            found = filter(
                History(self._db, caller.viewer).sees, tasks.unfinished_among(self._db, request.ids)
            )
            if any([*map(self._end_now, found)]):
                raise Unavailable(
                    f"{error} What was running is ended; what is queued stays."
                ) from None
            raise

    def _retry(self, caller: Caller, request: Retry) -> Answering[Changed]:
        were_unfinished = {task.id for task in tasks.unfinished_among(self._db, request.ids)}

        def retry(task: Task) -> None:
            if task.ended_at or task.id in were_unfinished:  # else an earlier one has resumed it
                self._scheduler.retry(task)

        return self._change(caller, request.ids, retry, "retried")

    def _change(
        self, caller: Caller, ids: list[int], change: Callable[[Task], None], verb: str
    ) -> Answering[Changed]:
        """Change each task in one commit. One that cannot be changed does not stop the others."""
        history = History(self._db, caller.viewer)
        changed: list[Task] = []
        refused: list[tuple[str, int]] = []
        with self._db.transaction():
            for task_id in ids:
                try:
                    change(task := history.task(task_id))
                    changed.append(task)
                except (Unavailable, BadState):
                    raise
                except Refusal as refusal:
                    refused.append((str(refusal), refusal.status))
        if changed:
            what = changed[0].label if len(changed) == 1 else text.count(len(changed), "task")
            _note(caller, f"{verb} {what}")
        whole = {task.id if task.kind == "batch" else task.batch for task in changed}
        for batch in filter(None, whole):  # so that the next command sees the change
            yield lambda: self._scheduler.batches.is_settled(batch)  # noqa: B023
        return Changed([task.label for task in changed], refused)

    def _pause(self, caller: Caller, request: Pause) -> QueueNames:
        access.require_admin(caller)
        queues = self._queues
        names = [queues.named(request.queue).name] if request.queue else list(queues.config.queues)
        queues.pause(names, request.paused)
        _note(caller, f"{'paused' if request.paused else 'resumed'} {', '.join(names)}")
        return QueueNames(names)

    def _resize(self, caller: Caller, request: Resize) -> QueueNames:
        access.require_admin(caller)
        queue = self._queues.named(request.queue or DEFAULT_QUEUE)
        self._queues.resize(queue, QUEUE_KEYS["slots"].parse(request.slots))
        _note(caller, f"gave queue {queue.name} {text.count(request.slots, 'slot')}")
        return QueueNames([queue.name])

    def _reload(self, caller: Caller, request: Reload) -> None:
        access.require_admin(caller)
        self._reload_config()


def _note(caller: Caller, action: str) -> None:
    journal.info(f"{accounts.user_name(caller.uid)} {action}")
