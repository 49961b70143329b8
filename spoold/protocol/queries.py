"""The requests that find, wait for and describe tasks, and their replies."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from spoold.model.task import Task
from spoold.protocol.bars import Record
from spoold.protocol.documents import Document
from spoold.protocol.messages import Request


class Found(NamedTuple):
    ids: list[int]
    drops: list[tuple[str, str]]  # the queue and the name of each file that is yet to be taken
    mark: int  # their ids will be above this


@dataclass
class Find(Request[Found]):
    """Find the tasks that these patterns mean. With none: all that has not ended."""

    patterns: list[str]
    queue: str | None = None
    since: float | None = None


class Arrived(NamedTuple):
    ids: list[int]
    vanished: list[str]


@dataclass
class Taken(Request[Arrived]):
    """Wait until the drops that `Find` named have been taken."""

    longest: ClassVar = {"drops": 200_000}

    drops: list[tuple[str, str]]
    mark: int
    cancel: bool = False  # as each is accepted, so that it never starts


class Waited(NamedTuple):
    unsuccessful: list[Task]  # the first of them
    number: int  # of all of them


@dataclass
class Wait(Request[Waited]):
    """Wait until these tasks have ended."""

    longest: ClassVar = {"ids": 1_000_000}

    ids: list[int]
    token: str | None = None  # of the task that waits, and so lends its slots
    progress: bool = False
    bare: bool = False  # the user named none, so any that waits on the caller is left out


@dataclass
class Status(Request[Document]):
    activity: bool = False  # with the recent throughput


class TaskPage(NamedTuple):
    tasks: list[Task]
    reached: int
    last: int


@dataclass
class Page(Request[TaskPage]):
    after: int
    last: int | None
    states: list[str]
    queue: str | None


class Row(NamedTuple):
    task: Task
    members: int  # how many tasks it has, if it is a batch


@dataclass
class Look(Request[Row]):
    id: int


@dataclass
class Show(Request[Document]):
    id: int


class Script(NamedTuple):
    source: bytes  # as it was given


@dataclass
class Source(Request[Script]):
    id: int


@dataclass
class Timeline(Request[Record]):
    id: int | None
    since: float
    queue: str | None


@dataclass
class Metrics(Request[Document]):
    pass
