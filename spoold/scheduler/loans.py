"""Who may use the slots of an attempt that cannot go on without other work."""

from collections.abc import Collection, Iterable, Iterator

from spoold.model import schedule
from spoold.model.schedule import Usage
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.queues import Queues


class Loans:
    """The one lender of slots. It knows attempts by their tokens alone.

    An attempt lends in two ways. It is *idle* while a command that it cannot end without waits
    for tasks; its slots are then *lent*, to all that is awaited. Or it is the *host* of a fan-out's
    command, its *guest*, which runs in its slot and has no weight of its own.

    A host has at most one guest. A slot is lent only while its owner and all guests in it are idle.
    Work starts or resumes in a lent slot only if the slots that are not lent then fit the queue.
    Tokens of attempts that do not run count for nothing, so a rollback needs no undoing here.

    `Waits` says who is idle, and `Selection` seats the guests.
    """

    def __init__(self, ledger: Ledger, queues: Queues) -> None:
        self._ledger = ledger
        self._queues = queues
        self.idle: dict[object, set[str]] = {}  # by waiter: the attempts that it holds up
        self._hosts: dict[str, str] = {}  # by guest

    def usage(self, queue: str) -> Usage:
        taken = self._ledger.occupancy().taken[queue]
        return Usage(self._queues.slots(queue), taken, self._weight(self._lent(), queue))

    def may_resume(self, waiter: object) -> bool:
        """Tell whether the slots that are lent because of a waiter can be had back."""
        return self._may_take_back(self._lent() - self._lent(without=waiter))

    def seat(self, guest: str, hosts: Iterable[str]) -> bool:
        """Make a command the guest of the first of these attempts that has room for one."""
        running = self._ledger.occupancy().by_token
        self._hosts.pop(guest, None)
        for host in hosts:
            self._hosts = {each: its for each, its in self._hosts.items() if each in running}
            if host not in running or host in self._hosts.values():
                continue
            task, attempt = running[host]
            has_slot = attempt.weight or task.kind == "borrowed"  # which is then a guest itself
            if has_slot and self._may_take_back(self._lent().intersection(self._above(host))):
                self._hosts[guest] = host
                return True
        return False

    def reseat(self, commands: Iterable[str], host: str) -> None:
        """After a restart, take the guests among a fan-out's commands to be where it runs."""
        running = self._ledger.occupancy().by_token
        for token in set(commands).difference(self._above(host)) if host in running else ():
            if token in running and not running[token].attempt.weight:
                self._hosts.setdefault(token, host)

    def rests(self, queue: str, stalled: Collection[str]) -> bool:
        """Tell whether each slot that is taken in a queue is lent, or has a stalled command."""
        resting = self._lent().union(*map(self._above, stalled))
        running = self._ledger.occupancy().by_token.values()
        return all(a.token in resting for task, a in running if task.queue == queue and a.weight)

    def _lent(self, without: object = None) -> set[str]:
        """Return the idle attempts in whose slot no guest is at work."""
        if not self.idle:
            return set()
        idle = set[str]().union(*(each for key, each in self.idle.items() if key is not without))
        running = self._ledger.occupancy().by_token
        working = (guest for guest in self._hosts if guest in running and guest not in idle)
        return {token for token in idle if token in running}.difference(*map(self._above, working))

    def _above(self, token: str | None) -> Iterator[str]:
        """Yield an attempt, its host, and so on up to the owner of the slot."""
        while token:
            yield token
            token = self._hosts.get(token)

    def _may_take_back(self, tokens: set[str]) -> bool:
        running = self._ledger.occupancy().by_token
        return all(
            schedule.may_resume(self.usage(queue), self._weight(tokens, queue))
            for queue in {running[token].task.queue for token in tokens}
        )

    def _weight(self, tokens: set[str], queue: str) -> int:
        found = map(self._ledger.occupancy().by_token.__getitem__, tokens)
        return sum(attempt.weight for task, attempt in found if task.queue == queue)
