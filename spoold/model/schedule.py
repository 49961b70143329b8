"""The rules that say which task of a queue starts next."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, Protocol, TypeVar


class Candidate(Protocol):
    """Something that wants a slot: a queued task, or a fan-out's request."""

    @property
    def id(self) -> int: ...
    @property
    def priority(self) -> int: ...
    @property
    def weight(self) -> int: ...


C = TypeVar("C", bound=Candidate)


class Wait(NamedTuple):
    """Why a task or a queue cannot start yet."""

    cause: str  # one word, such as "after", "lock" or "window"
    why: str  # a clause for people
    until: float | None = None  # the time at which it passes, if it passes by itself


class Usage(NamedTuple):
    """How a queue's slots are used."""

    slots: int
    taken: int  # by all that runs
    lent: int = 0  # the part of that whose holders only wait for other tasks


def order(candidate: Candidate) -> tuple[int, int]:
    """Return the sort key of one submitter's line: by priority, then by arrival."""
    return -candidate.priority, candidate.id


def weight_in(slots: int, weight: int) -> int:
    """Return the slots that a task takes. One that is heavier than its queue runs alone."""
    return min(weight, slots)


def in_turns(
    lines: Mapping[int, Iterator[C]], share: Callable[[int], tuple[int, int]]
) -> Iterator[C]:
    """Merge the lines of several submitters, each of which is in `order`.

    Within one priority the turn goes to the submitter whose `share` is least. That is asked
    again for each turn, so it can count what the caller has just started.
    """
    heads = {who: head for who, line in lines.items() if (head := next(line, None))}
    while heads:
        who = min(heads, key=lambda each: (-heads[each].priority, share(each), heads[each].id))
        yield heads.pop(who)
        if head := next(lines[who], None):
            heads[who] = head


def admit(usage: Usage, awaited: Iterable[C], ready: Iterable[C]) -> Iterator[C]:
    """Yield those that may start, reading each row no further than is needed.

    Only what a task waits for may use the slots that are lent. In either row nobody passes one who
    does not fit yet, so light tasks cannot starve a heavy one.
    """
    chosen: set[C] = set()
    taken = usage.taken
    for row, limit in ((awaited, usage.slots + usage.lent), (ready, usage.slots)):
        if taken >= limit:
            continue
        for candidate in row:
            if candidate in chosen:
                continue
            taken += weight_in(usage.slots, candidate.weight)
            if taken > limit:
                return
            chosen.add(candidate)
            yield candidate
            if taken == limit:
                break


def may_resume(usage: Usage, weight: int) -> bool:
    """Tell whether a task that has lent `weight` slots can have them back."""
    working = usage.taken - usage.lent
    return not working or not weight or working + weight <= usage.slots
