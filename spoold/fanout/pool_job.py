"""What a pool needs of a job, and how a job may end."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spoold.process import tree


class Outcome(NamedTuple):
    """How a job ended. A job of `spoold_slot` may have neither an exit code nor a signal."""

    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 or self.timed_out


class PoolJob:
    """Something that needs a slot. Once started, it must call `Pool.release` when it is over."""

    weight = 1
    priority = 0
    slot = 0  # from 1, and unique among running jobs; set before `describe` and `start`
    pid = 0  # of its first process, while that runs
    asker = 0  # the process that waits for it to start, if that is not this one
    guests: frozenset[int] = frozenset()  # the processes that may run a job in its slot
    awaited: frozenset[int] = frozenset()  # those that it is stalled on, which may do so too
    traffic: Sequence[bytes] = ()  # how much its processes had read and written, when last seen
    is_stalled = False  # on its input or output, with no traffic between two checks
    is_cancelled = False

    def describe(self) -> tuple[str, str]:
        """Return, for the daemon's history, a name that is no secret and the whole command."""
        raise NotImplementedError

    def start(self, variables: dict[str, str]) -> None:
        """Begin, with these further variables in the environment."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Begin to end the job's processes, because `spoold cancel` has asked for that."""

    def processes(self) -> list[int]:
        """Return the pids of all that the job runs."""
        return with_descendants([self.pid] if self.pid else [])


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Return these pids and those of all that is below them, parents first."""
    found: dict[int, None] = {}
    for pid in pids:
        if pid not in found:
            found |= dict.fromkeys([pid, *(process.pid for process in tree.descendants(pid))])
    return list(found)
