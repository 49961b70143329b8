"""The scheduling decision for one queue."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

from spoold import text


class Candidate(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def priority(self) -> int: ...
    @property
    def weight(self) -> int: ...


C = TypeVar("C", bound=Candidate)


class Usage(NamedTuple):
    slots: int
    taken: int  # by all that runs
    lent: int = 0  # the part of that whose holders only wait for other tasks


def order(candidate: Candidate) -> tuple[int, int]:
    return -candidate.priority, candidate.id


def weight_in(slots: int, weight: int) -> int:
    """A task that is heavier than its queue runs alone, and does not block it for ever."""
    return min(weight, slots)


def admit(usage: Usage, awaited: Iterable[C], ready: Iterable[C]) -> list[C]:
    """Whom to start. Both rows are in `order`, and are read no further than needed.

    Only what a task waits for may use the slots that are lent. In either row nobody passes one who
    does not fit yet, so light tasks cannot starve a heavy one.
    """
    chosen: dict[C, None] = {}
    taken = usage.taken
    for row, limit in ((awaited, usage.slots + usage.lent), (ready, usage.slots)):
        for candidate in row if taken < limit else ():
            if candidate in chosen:
                continue
            weight = weight_in(usage.slots, candidate.weight)
            if taken + weight > limit:
                return list(chosen)
            chosen[candidate] = None
            taken += weight
    return list(chosen)


def may_resume(usage: Usage, weight: int) -> bool:
    """Whether a task that has lent `weight` slots can have them back."""
    working = usage.taken - usage.lent
    return not working or working + weight <= usage.slots


def closed_gate(
    load: float, max_load: float | None, free_memory: int, min_free_memory: int | None
) -> str | None:
    if max_load is not None and load > max_load:
        return f"the load is {load:.2f}, above max_load ({max_load:g})"
    if min_free_memory is not None and free_memory < min_free_memory:
        free, least = text.size(free_memory), text.size(min_free_memory)
        return f"{free} of memory is free, below min_free_memory ({least})"
    return None
