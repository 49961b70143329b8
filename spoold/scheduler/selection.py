"""Choosing what starts next in a queue: through its gates, within its slots, and by turns."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

from spoold.backends.borrowed import Ask
from spoold.model import schedule
from spoold.model.task import Task
from spoold.scheduler.gates import Gates, Lane
from spoold.scheduler.holds import Holds
from spoold.scheduler.ledger import Ledger, Line
from spoold.scheduler.waits import Waits
from spoold.store import tasks

MOST_STARTS = 50  # in one turn of the loop, for each queue

Choice = Task | Ask


class Selection:
    """Chooses among the ready tasks of a queue and the requests of its fan-outs.

    It holds when each submitter last had a turn, and which queues to look at again though nothing
    changes in them. Only the dispatcher calls it, within the transaction that records the starts.
    """

    def __init__(self, ledger: Ledger, holds: Holds, gates: Gates, waits: Waits) -> None:
        self.alarms: dict[str, float] = {}  # when the gate of a queue that has work will open
        self._blocked: set[str] = set()  # slots are free there, but too few for the next in line
        self._ledger = ledger
        self._holds = holds
        self._gates = gates
        self._waits = waits
        self._turns = count(1)
        running = ledger.occupancy().by_task.values()
        self._last_turn = {(task.queue, task.submitter): next(self._turns) for task, _ in running}

    def due(self, now: float) -> set[str]:
        """Return the queues to look at though nothing has changed in them.

        A gate may have opened, or the next in line may have lost its lock to another queue's task.
        """
        return self._blocked.union(name for name, at in self.alarms.items() if at <= now)

    def choose(self, queue: str, asks: Sequence[Ask], now: float) -> Iterator[Choice]:
        """Yield what is to start. The caller starts each before it takes the next, or stops."""
        self.alarms.pop(queue, None)
        self._blocked.discard(queue)
        lines = self._ledger.lines()[queue]
        if asks:
            yield from self._while_open(queue, Lane.NESTED, self._guests(asks), now)
            asks = [ask for ask in asks if ask.weight]
        if weightless := [line for line in lines if not line.needs_slot]:
            ready = chain(*(self._line(queue, line, MOST_STARTS) for line in weightless))
            yield from self._while_open(queue, Lane.WEIGHTLESS, self._unheld(ready, now), now)
        usage = self._waits.loans.usage(queue)
        if (room := min(usage.slots + usage.lent - usage.taken, MOST_STARTS)) <= 0:
            return
        awaited: list[Choice] = [*self._waits.awaited(queue, room)]
        if usage.lent:
            awaited += [ask for ask in asks if any(map(self._waits.needs, ask.hosts))]
        if lines or asks or awaited:
            row = self._row(queue, asks, room, now)
            chosen = schedule.admit(usage, self._unheld(awaited, now), self._unheld(row, now))
            yield from self._while_open(queue, Lane.AWAITED, chosen, now)
            has_room = self._ledger.occupancy().taken[queue] < usage.slots + usage.lent
            if has_room and lines and not self._gates.check(queue, now):
                self._blocked.add(queue)

    def _guests(self, asks: Sequence[Ask]) -> Iterator[Ask]:
        """Yield the requests that can run in another attempt's slot."""
        for ask in asks:
            ask.weight = 0 if self._waits.loans.seat(ask.token, ask.hosts) else ask.wanted
            if not ask.weight:
                yield ask

    def _while_open(
        self, queue: str, lane: Lane, choices: Iterable[Choice], now: float
    ) -> Iterator[Choice]:
        remaining = iter(choices)
        while not (wait := self._gates.check(queue, now, lane)):
            if not (choice := next(remaining, None)):
                return
            yield choice
            self._gates.started(queue, now, lane)
            self._last_turn[queue, choice.submitter] = next(self._turns)
        if wait.until:
            self.alarms[queue] = min(wait.until, self.alarms.get(queue, wait.until))

    def _row(self, queue: str, asks: Sequence[Ask], room: int, now: float) -> Iterator[Choice]:
        """Yield all that wants a slot, in the order in which it is to get one."""
        rows: defaultdict[int, list[Iterable[Choice]]] = defaultdict(list)
        for submitter in {ask.submitter for ask in asks}:
            rows[submitter].append([ask for ask in asks if ask.submitter == submitter])
        if self._gates.check(queue, now):  # it is open only to what a command is blocked on
            for task in self._waits.awaited(queue, room, by_anyone=True):
                rows[task.submitter].append([task])
        else:
            for line in [line for line in self._ledger.lines()[queue] if line.needs_slot]:
                rows[line.submitter].append(self._line(queue, line, room))
        taken_by = self._ledger.occupancy().taken_by
        yield from schedule.in_turns(
            {who: iter(heapq.merge(*each, key=schedule.order)) for who, each in rows.items()},
            lambda who: (taken_by[queue, who], self._last_turn.get((queue, who), 0)),
        )

    def _line(self, queue: str, line: Line, page: int) -> Iterator[Task]:
        """Yield a line's tasks. Each has left the line by the time that the next is asked for."""
        while found := tasks.ready(self._ledger.db, queue, *line, page):
            yield from found
            if len(found) < page:
                break
        self._ledger.lines()[queue].discard(line)

    def _unheld(self, choices: Iterable[Choice], now: float) -> Iterator[Choice]:
        """Leave out the tasks that have started, or lost a lock, since they were read."""
        for choice in choices:
            if isinstance(choice, Ask):
                yield choice
            elif choice.id in self._ledger.occupancy().by_task:
                continue
            elif choice.batch in self._ledger.aborting():
                return  # it is ended within the next few turns
            elif choice.locks and self._holds.check(choice, now):
                self._holds.review(choice, now)
            else:
                yield choice
