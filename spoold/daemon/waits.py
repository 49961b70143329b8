"""Commands that wait for tasks. One inside a task lends that task's slots to what it waits for."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from itertools import islice

from spoold.config.file import Queue
from spoold.daemon.inbox import Inbox
from spoold.daemon.queues import Queues
from spoold.errors import Refusal
from spoold.loop import Loop
from spoold.model import schedule
from spoold.model.schedule import Usage
from spoold.model.task import Task
from spoold.protocol import documents
from spoold.protocol.documents import Document
from spoold.protocol.messages import Wait
from spoold.store import batches, tasks
from spoold.store.history import History
from spoold.store.ledger import Ledger

_PROGRESS_INTERVAL = 0.1
_MOST_NAMED = 100


@dataclass(eq=False)
class _Waiter:
    ids: set[int]
    left: set[int]
    batches: list[int]
    is_bare: bool
    lender: str | None = None  # a token
    wanted: dict[int, Task] = field(default_factory=dict)  # all that `left` cannot end without


class Waits:
    def __init__(self, loop: Loop, ledger: Ledger, inbox: Inbox, queues: Queues) -> None:
        self._loop = loop
        self._ledger = ledger
        self._inbox = inbox
        self._queues = queues
        self._history = History(ledger.db, 0)
        self._waiters: list[_Waiter] = []

    def __contains__(self, task_id: object) -> bool:
        return any(task_id in waiter.ids for waiter in self._waiters)

    def ended(self, task: Task) -> None:
        for waiter in self._waiters:
            waiter.left.discard(task.id)
            waiter.wanted.pop(task.id, None)

    def usage(self, queue: Queue) -> Usage:
        lenders = (self._ledger.running[token] for token in self._lending_tokens())
        lent = sum(attempt.weight for task, attempt in lenders if task.queue == queue.name)
        return Usage(self._queues.slots(queue), self._ledger.taken[queue.name], lent)

    def awaited(self, queue: str, limit: int) -> list[Task]:
        found = {
            task
            for waiter in self._waiters
            if waiter.lender in self._ledger.running
            for task in islice(self._ready_for(waiter, queue, limit), limit)
        }
        return sorted(found, key=schedule.order)

    def wait(
        self, request: Wait, history: History, show: Callable[[Document], None]
    ) -> Generator[Callable[[], object], None, Document]:
        waiter = self._waiter(request, history)
        if request.token in self._ledger.running:
            self._lend(waiter, request.token)
        self._waiters.append(waiter)
        self._inbox.stir()

        def is_over() -> bool:
            return not waiter.left and self._may_resume(waiter)

        try:
            while request.progress and not is_over():
                show(self._progress(waiter))
                is_time = self._loop.after(_PROGRESS_INTERVAL)
                yield lambda: is_over() or is_time()  # noqa: B023
            while not is_over():  # tested again, since another lender may have been first
                yield is_over
        finally:
            self._waiters.remove(waiter)
        unsuccessful = history.unsuccessful_among(sorted(waiter.ids))
        named = [
            documents.of_task(task) | {"kind": task.kind} for task in unsuccessful[:_MOST_NAMED]
        ]
        return {"unsuccessful": named, "count": len(unsuccessful)}

    def _waiter(self, request: Wait, history: History) -> _Waiter:
        if (absent := history.absent_among(request.ids)) is not None:
            history.task(absent)  # raises
        unfinished = history.unfinished_among(request.ids)
        whole = [task.id for task in unfinished if task.kind == "batch"]
        return _Waiter(set(request.ids), {task.id for task in unfinished}, whole, request.bare)

    def _lend(self, new: _Waiter, token: str) -> None:
        """Where waits would form a circle, a bare one gives way. Failing that, it is refused."""
        new.lender = token
        inside = [each for each in (*self._waiters, new) if each.lender in self._ledger.running]
        named = [each for each in inside if not each.is_bare]
        if not new.is_bare and (stuck := new.left & self._held_up_by(new, named)):
            label = self._history.task(min(stuck)).label
            raise Refusal(f"{label} cannot end before the task that would wait for it.")
        for bare in (each for each in reversed(inside) if each.is_bare):
            if new.left.isdisjoint(self._held_up_by(new, inside)):
                break
            self._leave_out(bare, self._held_up_by(bare, inside))
        self._find_wanted(new)

    def _held_up_by(self, waiter: _Waiter, waiters: list[_Waiter]) -> set[int]:
        """All that cannot end before the task that this waiter is in."""
        held: set[int] = set()
        found = [waiter]
        while fresh := {self._ledger.running[each.lender or ""].task.id for each in found} - held:
            held |= self._history.downstream(fresh)
            found = [each for each in waiters if not each.left.isdisjoint(held)]
        return held

    def _leave_out(self, waiter: _Waiter, ids: set[int]) -> None:
        waiter.ids -= ids
        waiter.left -= ids
        waiter.batches = [batch for batch in waiter.batches if batch not in ids]
        if waiter.wanted:
            self._find_wanted(waiter)

    def _find_wanted(self, waiter: _Waiter) -> None:
        wanted = sorted(self._history.upstream(waiter.left), key=schedule.order)
        waiter.wanted = {task.id: task for task in wanted}

    def _lending_tokens(self) -> set[str]:
        return {w.lender for w in self._waiters if w.lender and w.lender in self._ledger.running}

    def _ready_for(self, waiter: _Waiter, queue: str, limit: int) -> Iterator[Task]:
        for wanted in waiter.wanted.values():
            if wanted.queue != queue:
                continue
            if wanted.kind == "batch":
                yield from self._history.ready_in(wanted.id, limit)
            elif (task := tasks.get(self._ledger.db, wanted.id)) and task.is_ready:
                yield task

    def _may_resume(self, waiter: _Waiter) -> bool:
        own = self._ledger.running.get(waiter.lender or "")
        queue = self._queues.config.queues.get(own.task.queue) if own else None
        return not (own and queue) or schedule.may_resume(self.usage(queue), own.attempt.weight)

    def _progress(self, waiter: _Waiter) -> Document:
        total, ended = len(waiter.ids), len(waiter.ids) - len(waiter.left)
        for batch in waiter.batches:
            progress = batches.progress(self._ledger.db, batch)
            total += progress.total - 1
            ended += progress.ended - (batch not in waiter.left)
        return {"total": total, "ended": ended}
