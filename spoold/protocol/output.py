"""The requests that read and remove output, and their replies."""

import time
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple

from spoold.model.output import Cursor
from spoold.protocol.messages import Request


class Chunk(NamedTuple):
    """Bytes that a task wrote to one stream at one time."""

    task: int
    name: str
    stream: int  # 1 for stdout and 2 for stderr
    time: float  # if timestamps were asked for
    data: bytes


class Loss(NamedTuple):
    """A part of a task's output that is missing."""

    message: str
    stream: int | None  # the one in which a mark shows the gap; None if nothing shows it


class Position(NamedTuple):
    """How far a task's output has been read."""

    task: int
    attempt: int
    cursor: Cursor


class LogPage(NamedTuple):
    chunks: list[Chunk]
    losses: list[Loss]
    positions: list[Position]  # those that have changed
    finished: list[int]  # the tasks of which nothing more will come
    is_last: bool


class OpenLog(Request[LogPage]):
    """Begin to read the output of tasks and batches on this connection."""

    longest: ClassVar = {"ids": 100_000, "positions": 100_000, "finished": 2_000_000}

    ids: list[int]
    attempt: int | None = None  # in place of the latest
    lines: int | None = None  # only the last so many of each task
    follow: bool = False  # through all later attempts, until the tasks have ended
    at_once: bool = False  # follow all tasks together, and not one after another
    timestamps: bool = False  # give each chunk's time, which makes for more and smaller ones
    lossless: bool = False  # have the task wait for us, rather than drop what we have not read
    token: str | None = None  # of the task that follows, and so lends its slots
    since: float = field(default_factory=time.time)  # when the following began
    positions: list[Position] = field(default_factory=list)  # to go on after a restart
    finished: list[int] = field(default_factory=list)


class NextPage(NamedTuple):
    page: LogPage | None  # None if no log is open, as after a restart of the daemon


class ReadLog(Request[NextPage]):
    """Get the next page of the open log. For one that follows, wait until there is any."""


def read_log(ask: Callable[[Request[Any]], Any], request: OpenLog) -> Iterator[LogPage]:
    """Yield the pages of a log, and go on from the same byte after a restart of the daemon."""
    positions: dict[int, Position] = {}
    finished: list[int] = []
    page: LogPage = ask(request)
    while True:
        yield page
        if page.is_last:
            return
        positions |= {each.task: each for each in page.positions}
        finished += page.finished
        for task in page.finished:
            positions.pop(task, None)
        page = ask(ReadLog()).page or ask(
            replace(request, positions=[*positions.values()], finished=finished)
        )


class Pruned(NamedTuple):
    removed: int
    kept: list[str]  # why each of the named tasks that still has a record does


class Prune(Request[Pruned]):
    """Remove these tasks or, if none is named, all that have expired."""

    longest: ClassVar = {"ids": 100_000}

    older_than: float | None
    queue: str | None
    ids: list[int] = field(default_factory=list)
