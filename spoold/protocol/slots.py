"""The messages of a fan-out that borrows slots. After `Borrow`, either side sends at any time.

A key is the number that a fan-out gives to one of its commands. An asker is the pid of the process
that waits for a command to start, or 0 for the fan-out itself. Times are on the monotonic clock.
"""

from typing import NamedTuple

from spoold.protocol.messages import Request

# For so long after the daemon has seen that nobody else wants a queue, a fan-out may give the slot
# of a command that has ended to its next, and say so afterwards. Short ones then share a commit.
REUSE_PERIOD = 0.05


class Lease(NamedTuple):
    handle: str  # the name of the borrower's lock file
    slots: int  # the queue's


class Borrow(Request[Lease]):
    """Begin to borrow. Unless `handle` still stands, a locked descriptor comes with the reply."""

    queue: str
    handle: str | None
    token: str | None  # of the task or borrowed command that the fan-out runs in


class SlotNews(NamedTuple):
    granted: list[tuple[int, bool]]  # a key, and whether its slot is its own and not a loan
    recorded: list[int]  # the keys that have ended, whether or not the fan-out has said so
    cancelled: list[int]  # the keys whose commands are to be ended
    reuse_until: float = 0


Wanted = tuple[int, str, str, int, int, int]  # key, name, command, weight, priority, asker
Reused = tuple[int, str, str, int, float]  # key, name, command, whose slot it took (key), when
Running = tuple[int, int, int, list[int], bool]  # key, pid, asker, guests, whether it is stalled
Returned = tuple[int, str, int | None, int | None, float]  # key, ending, exit code, signal, when


class SlotUpdate(Request[SlotNews]):
    """Ask for slots and return some. After a restart, all that still holds is said again."""

    asks: list[Wanted]
    reuses: list[Reused]
    running: list[Running]
    returns: list[Returned]


def token_of(handle: str, key: int) -> str:
    """Return the token of a borrowed command's attempt."""
    return f"{handle}-{key}"
