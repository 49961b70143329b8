"""The requests that change tasks and queues."""

import time
from functools import partial

from spoold import journal, text
from spoold.channel import Head
from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.keys import QUEUE_KEYS
from spoold.daemon.api.access import Caller
from spoold.daemon.api.server import Answering
from spoold.daemon.parts import Parts
from spoold.errors import BadState, Refusal
from spoold.model.task import Task
from spoold.protocol.messages import Cancel, Pause, Prune, Retry, Slots
from spoold.store import batches
from spoold.store.database import Unavailable
from spoold.store.history import History


def cancel_or_retry(parts: Parts, caller: Caller, request: Cancel | Retry) -> Answering:
    """One task that cannot be changed does not keep the others from it."""
    history = History(parts.db, caller.viewer)
    change = _cancel if isinstance(request, Cancel) else _retry
    changed: list[Task] = []
    refused: list[tuple[str, int]] = []
    try:
        with parts.db.transaction():
            for task_id in request.ids:
                try:
                    change(parts, task := history.task(task_id))
                    changed.append(task)
                except (Unavailable, BadState):
                    raise
                except Refusal as refusal:
                    refused.append((str(refusal), refusal.status))
    except Unavailable as error:
        if change is _cancel and _end_running(parts, history, request.ids):
            raise Unavailable(f"{error} What was running is ended; what is queued stays.") from None
        raise
    parts.inbox.stir()
    if changed:
        what = changed[0].label if len(changed) == 1 else text.count(len(changed), "task")
        _note(caller, f"{'cancelled' if change is _cancel else 'retried'} {what}")
    whole = {task.id if task.kind == "batch" else task.batch for task in changed}
    for batch in filter(None, whole):  # so that the next command sees the change
        yield lambda: batches.is_settled(parts.db, batch)  # noqa: B023
    return {"changed": [task.label for task in changed], "refused": refused}


def _cancel(parts: Parts, task: Task) -> None:
    for attempt in parts.ledger.cancel(task, time.time()):
        parts.db.on_commit(partial(parts.backends[attempt.backend].cancel, attempt.token))


def _end_running(parts: Parts, history: History, ids: list[int]) -> bool:
    """Without a commit: it may be this very task that has filled the disk."""
    attempts = [
        attempt
        for task, attempt in parts.ledger.running.values()
        if (task.id in ids or task.batch in ids) and task.kind != "borrowed" and history.sees(task)
    ]
    for attempt in attempts:
        parts.backends[attempt.backend].cancel(attempt.token)
    return bool(attempts)


def _retry(parts: Parts, task: Task) -> None:
    parts.ledger.retry(task, time.time())


def pause(parts: Parts, caller: Caller, request: Pause) -> Head:
    queues = parts.queues
    names = [queues.named(request.queue).name] if request.queue else list(queues.config.queues)
    queues.pause(names, request.paused)
    parts.inbox.stir()
    _note(caller, f"{'paused' if request.paused else 'resumed'} {', '.join(names)}")
    return {"queues": names}


def resize(parts: Parts, caller: Caller, request: Slots) -> Head:
    queue = parts.queues.named(request.queue or DEFAULT_QUEUE)
    parts.queues.resize(queue, QUEUE_KEYS["slots"].parse(request.slots))
    parts.inbox.stir()
    _note(caller, f"gave queue {queue.name} {text.count(request.slots, 'slot')}")
    return {"queue": queue.name}


def prune(parts: Parts, request: Prune) -> Answering:
    parts.queues.require_known(request.queue, History(parts.db, 0))
    return {"removed": (yield from parts.pruning.prune(request.older_than, request.queue))}


def _note(caller: Caller, action: str) -> None:
    journal.info(f"{accounts.user_name(caller.uid)} {action}")
