"""The messages of a fan-out that borrows slots. After `Borrow`, either side sends at any time."""

from dataclasses import dataclass
from typing import NamedTuple

from spoold.protocol.messages import Request


class Lease(NamedTuple):
    handle: str  # the name of the borrower's lock file
    slots: int  # the queue's


@dataclass
class Borrow(Request[Lease]):
    """Begin to borrow. Unless `handle` still stands, a locked descriptor comes with the reply."""

    queue: str
    handle: str | None
    token: str | None  # of the task or borrowed command that the fan-out runs in


class SlotNews(NamedTuple):
    granted: list[tuple[int, str]]  # a key, and the token that its command gets
    recorded: list[int]  # the keys whose results are stored


@dataclass
class SlotUpdate(Request[SlotNews]):
    """Ask for slots and return some. After a restart, all that is unanswered is said again."""

    asks: list[tuple[int, str, str, int, int]]  # key, name, command, weight, priority
    returns: list[tuple[int, str, int | None, int | None]]  # key, ending, exit code, signal
