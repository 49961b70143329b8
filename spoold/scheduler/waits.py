"""Commands that wait for tasks. One inside a task lends that task's slots to what it waits for."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from spoold.errors import BadConfig, Refusal
from spoold.model import schedule
from spoold.model.task import Event, Task
from spoold.scheduler.candidates import Candidates
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.loans import Loans
from spoold.scheduler.queues import Queues
from spoold.store import batches, dependencies, locks, tasks
from spoold.system.loop import Flag


@dataclass(eq=False)
class Waiter:
    """One command that waits."""

    ids: set[int]  # all that it answers for
    left: set[int]  # those of them that have not ended
    batches: list[int]  # the unfinished batches among them
    parents: set[int]  # the batches that any of them are part of
    is_bare: bool  # its user named no task
    within: set[str] = field(default_factory=set)  # tokens of the attempts that it holds up
    wanted: dict[int, Task] = field(default_factory=dict)  # `left`, and all that it follows
    queues: set[str] = field(default_factory=set)  # of those
    wake_up: Flag = field(default_factory=Flag)  # set when `left` becomes empty
    refusal: Refusal | None = None  # why it can never be over


class Waits:
    """Keeps the commands that wait, and wakes each when its tasks have ended.

    A waiter that holds up a running attempt is a *lender*. `loans` counts that attempt as idle, and
    the tasks that the waiter wants are *awaited*: they go ahead of their queue and of a lock's
    line. No lender ever waits, however indirectly, for an attempt that it holds up. A wait that
    would is refused, or loses those tasks if it is bare. A task leaves `left` only on a commit.

    Nothing here is stored, since each command asks again after a restart. The socket's handlers
    add the waiters, and `Selection` and the hold for locks ask what is awaited.
    """

    def __init__(self, ledger: Ledger, queues: Queues) -> None:
        self.listeners: list[Callable[[set[int]], None]] = []  # get the ids of each answered wait
        self.loans = Loans(ledger, queues)
        self._ledger = ledger
        self._db = ledger.db
        self._queues = queues
        self._waiters: list[Waiter] = []
        self._urgent: list[Waiter] = []  # those that hold up a task, or the boot
        self._has_reopened = False  # then what the lenders wait for may need more than it did
        self._gone: set[str] = set()  # the queues that have tasks, and have left the config
        self._candidates = ledger.db.cached(dict[Waiter, Candidates])  # made when first needed
        ledger.observe(self._observe)
        ledger.on_change = self._reconsider

    def __contains__(self, task_id: object) -> bool:
        """Tell whether a waiter will need a task's or a batch's record, which must then be kept."""
        return any(task_id in each.ids or task_id in each.parents for each in self._waiters)

    @contextmanager
    def watch(
        self, ids: Collection[int], within: Collection[str] = (), is_bare: bool = False
    ) -> Iterator[Waiter]:
        """Wait for these tasks, inside the attempts that have the tokens `within`."""
        unfinished = tasks.unfinished_among(self._db, ids)
        waiter = Waiter(
            ids=set(ids),
            left={task.id for task in unfinished},
            batches=[task.id for task in unfinished if task.kind == "batch"],
            parents=set(tasks.batches_of(self._db, ids)),
            is_bare=is_bare,
            within=set(within),
        )
        if within:
            self._break_circles(waiter)
        if within or self._queues.booting:
            self._make_urgent(waiter)
        self._waiters.append(waiter)
        try:
            yield waiter
            for listener in self.listeners:  # not reached if the command has hung up
                listener(waiter.ids)
        finally:
            self._waiters.remove(waiter)
            if waiter in self._urgent:
                self._urgent.remove(waiter)
                del self.loans.idle[waiter]
                self._candidates().pop(waiter, None)
                self._ledger.dirty |= waiter.queues

    def hold_up(self, waiter: Waiter, tokens: set[str]) -> None:
        """Say anew which attempts a waiter holds up, as when one has stalled on a pipe to it."""
        if tokens != waiter.within:
            waiter.within = tokens
            if waiter.is_bare:
                self._leave_out(waiter, self._held_up_by(waiter, [*self._lenders(), waiter]))
            self._make_urgent(waiter)

    def is_over(self, waiter: Waiter) -> bool:
        """Tell whether all has ended, and any slots that were lent can be had back.

        Raise a Refusal if that can never be: a retry has closed a circle, or a queue is gone.
        """
        if waiter.refusal:
            raise waiter.refusal
        if waiter.left:
            self._refuse_stranded(waiter)
            return False
        return self.loans.may_resume(waiter)

    def progress(self, waiter: Waiter) -> tuple[int, int]:
        """Return how many of a waiter's tasks have ended, and how many there are."""
        total, ended = len(waiter.ids), len(waiter.ids) - len(waiter.left)
        for batch in waiter.batches:
            progress = batches.progress(self._db, batch)
            total += progress.total - 1
            ended += progress.ended - (batch not in waiter.left)
        return ended, total

    def wake_all(self) -> None:
        """Have each waiter look again, as after a change of the config."""
        self._gone = tasks.queued_counts(self._db).keys() - self._queues.config.queues.keys()
        for waiter in self._waiters if self._gone else ():
            waiter.wake_up.set()

    def advance(self) -> None:
        """Look at the lenders afresh if a task has been queued again since the last turn."""
        if not self._has_reopened:
            return
        self._has_reopened = False
        for waiter in reversed(self._lenders()):
            try:
                self._break_circles(waiter)
            except Refusal as refusal:
                waiter.refusal, waiter.left = refusal, set()
                waiter.wake_up.set()
            self._find_wanted(waiter)
            self._ledger.dirty |= waiter.queues

    def _observe(self, event: Event) -> None:
        self._has_reopened |= event.what == "reopened"
        if event.what == "ended" and self._waiters:
            self._db.on_commit(partial(self._strike_off, event.task.id))
        if event.task.locks:  # an awaited task may pass the line, but `Locks` wakes only its head
            for waiter in self._urgent:
                self._ledger.dirty |= waiter.queues

    def awaited(self, queue: str, limit: int, *, by_anyone: bool = False) -> list[Task]:
        """Return the queued tasks that a running task waits for, or that a boot script does."""
        found: set[Task] = set()
        for waiter in self._urgent if by_anyone else self._lenders():
            if waiter not in (candidates := self._candidates()):
                candidates[waiter] = Candidates(self._ledger, waiter.wanted)
            found.update(candidates[waiter].first(queue, limit))
        return sorted(found, key=schedule.order)

    def is_awaited(self, task: Task) -> bool:
        """Tell whether a running task cannot end without this one."""
        return any(task.id in w.wanted or task.batch in w.wanted for w in self._lenders())

    def needs(self, token: str) -> bool:
        """Tell whether a lender may be waiting for a running attempt that has no slot to lend."""
        running = self._ledger.occupancy().by_token.get(token)
        if not running or running.task.weight or running.task.kind == "borrowed":
            return False
        return bool(running.task.locks) or self.is_awaited(running.task)

    def _make_urgent(self, waiter: Waiter) -> None:
        if waiter not in self._urgent:
            self._find_wanted(waiter)
            self._urgent.append(waiter)
        self.loans.idle[waiter] = waiter.within
        running = self._ledger.occupancy().by_token
        self._ledger.dirty |= waiter.queues
        self._ledger.dirty.update(running[t].task.queue for t in waiter.within if t in running)

    def _refuse_stranded(self, waiter: Waiter) -> None:
        for task in dependencies.upstream(self._db, waiter.left) if self._gone else ():
            if task.queue in self._gone and task.id not in self._ledger.occupancy().by_task:
                why = f'queue "{task.queue}" is no longer in the config'
                raise BadConfig(
                    f"{task.label} cannot start, since {why}. Put it back, or cancel that."
                )

    def _strike_off(self, task_id: int) -> None:
        for waiter in self._waiters:
            if task_id in waiter.left:
                waiter.left.remove(task_id)
                if not waiter.left:
                    waiter.wake_up.set()
        for waiter in self._urgent:
            waiter.wanted.pop(task_id, None)

    def _lenders(self) -> list[Waiter]:
        running = self._ledger.occupancy().by_token
        return [waiter for waiter in self._urgent if not running.keys().isdisjoint(waiter.within)]

    def _break_circles(self, new: Waiter) -> None:
        """Where waits would form a circle, let a bare one give way, or else refuse the new one."""
        inside = [*(each for each in self._lenders() if each is not new), new]
        named = [each for each in inside if not each.is_bare]
        if not new.is_bare and (stuck := new.left & self._held_up_by(new, named)):
            label = self._ledger.task(min(stuck)).label
            why = "cannot end before the task that would wait for it"
            raise Refusal(f"{label} {why}, so it goes on unwatched. Wait for it from outside.")
        for bare in (each for each in reversed(inside) if each.is_bare):
            if new.left.isdisjoint(self._held_up_by(new, inside)):
                break
            self._leave_out(bare, self._held_up_by(bare, inside))

    def _held_up_by(self, waiter: Waiter, waiters: list[Waiter]) -> set[int]:
        """Return all that cannot end before the task that this waiter is in."""
        running = self._ledger.occupancy().by_token
        held: set[int] = set()
        seen: set[Task] = set()
        found, awaited = [waiter], set[int]().union(*(each.left for each in waiters))
        while fresh := {running[t].task for w in found for t in w.within if t in running} - seen:
            seen |= fresh
            wanting = [locks.needing(self._db, name) for task in fresh for name in locks.of(task)]
            more = {task.id for task in fresh}.union(*wanting)
            while more:
                held |= dependencies.downstream(self._db, more)
                more = {*dependencies.in_later_stages(self._db, held, awaited)} - held
            found = [each for each in waiters if not each.left.isdisjoint(held)]
        return held

    def _leave_out(self, waiter: Waiter, ids: set[int]) -> None:
        waiter.ids -= ids
        waiter.left -= ids
        waiter.batches = [batch for batch in waiter.batches if batch not in ids]
        self._find_wanted(waiter)
        if not waiter.left:
            waiter.wake_up.set()

    def _find_wanted(self, waiter: Waiter) -> None:
        waiter.wanted = {task.id: task for task in dependencies.upstream(self._db, waiter.left)}
        waiter.queues = {task.queue for task in waiter.wanted.values()}
        self._candidates().pop(waiter, None)

    def _reconsider(self, task: Task) -> None:
        for candidates in self._candidates().values():
            candidates.add(task)
