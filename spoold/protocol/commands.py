"""The requests that change tasks and queues, and their replies."""

from typing import ClassVar, NamedTuple

from spoold.protocol.messages import Request

MAX_CHANGED = 500  # tasks in one Cancel, Retry or Prioritize


class Changed(NamedTuple):
    changed: list[str]  # the tasks' labels
    refused: list[tuple[str, str]]  # the kind and the message of an error for each of the others
    resumed: list[tuple[int, int]]  # the first and last ids of ranges that were queued again


class Cancel(Request[Changed]):
    """Cancel these tasks, in one commit."""

    longest: ClassVar = {"ids": MAX_CHANGED}

    ids: list[int]


class Retry(Request[Changed]):
    """Queue these tasks again, in one commit."""

    longest: ClassVar = {"ids": MAX_CHANGED}

    ids: list[int]
    resumed: tuple[int, ...] = ()  # those of them that an earlier request has queued again
    as_submitted: bool = False  # even if their job has another command by now


class Prioritize(Request[Changed]):
    """Give these queued tasks another priority."""

    longest: ClassVar = {"ids": MAX_CHANGED}

    ids: list[int]
    priority: int


class Acknowledge(Request[None]):
    """Note that the caller's session knows that these tasks did not succeed."""

    longest: ClassVar = {"ids": 1_000_000}

    ids: list[int]
    session: str


class Paused(NamedTuple):
    subjects: list[str]  # such as "queue default" or "job backup"
    until: float | None
    lacks_schedule: bool = False  # it is a job whose runs come from elsewhere


class Pause(Request[Paused]):
    """Pause or resume a job, or else a queue, or else all queues."""

    queue: str | None
    paused: bool
    job: str | None = None
    span: float | None = None  # the pause ends after so many seconds
    until: float | None = None  # or at this time


class Drained(NamedTuple):
    may_start: list[str]  # the work that is known to be coming in spite of the pause


class Drain(Request[Drained]):
    """Wait until nothing runs in what was paused. It fails if the pause ends first."""

    queue: str | None
    job: str | None
    token: str | None  # of the attempt that the caller runs in


class Resized(NamedTuple):
    queue: str


class Resize(Request[Resized]):
    """Change the slots of a queue."""

    queue: str | None
    slots: int


class Reloaded(NamedTuple):
    troubles: list[str]  # what is wrong, now that the new config is in force


class Reload(Request[Reloaded]):
    """Have the config read again."""
