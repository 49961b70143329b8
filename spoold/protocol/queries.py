"""The requests that find, wait for and describe tasks, and their replies."""

from typing import ClassVar, NamedTuple

from spoold.model.task import Task
from spoold.protocol.bars import TimelineReport
from spoold.protocol.messages import Request, Table
from spoold.protocol.reports import ActivityReport, MetricsReport, StatusReport, TaskDetails
from spoold.protocol.summary import Filter, TaskSummary


class CallerSession(NamedTuple):
    """The session, in the sense of setsid(2), that a command was run from."""

    id: str
    began: float
    uid: int  # its user, who may have run the command through sudo


class Found(NamedTuple):
    ids: list[int]
    drops: list[tuple[str, str]]  # the queue and the name of each file that is yet to be taken
    mark: int  # their ids will be above this


class Find(Request[Found]):
    """Find the tasks that these patterns mean. With none: all that has not ended."""

    patterns: list[str]
    queue: str | None = None
    since: float | None = None  # also all that has ended since
    session: CallerSession | None = None  # also its failures that it has not acknowledged
    owner: int | None = None


class OriginalFile(NamedTuple):
    """The file that a script or a line was submitted from."""

    asked: int  # the task or the batch whose retry would run it
    label: str
    path: str
    is_line: bool
    digest: str  # of the text that would run


class OriginalsPage(NamedTuple):
    originals: list[OriginalFile]
    ids_left: list[int]  # this and the next make the request for the next page
    after: int


class ListOriginals(Request[OriginalsPage]):
    """List the files behind what a retry of these tasks and batches would run."""

    longest: ClassVar = {"ids": 1_000_000}

    ids: list[int]
    after: int = 0  # of the first id, only the tasks beyond this one
    only_skipped: bool = False


class Resumable(NamedTuple):
    ids: list[int]
    changed_job: str | None  # says which of them is the run of a job that has been edited


class ListResumable(Request[Resumable]):
    """List the tasks and batches whose skipped work a retry of these would resume."""

    ids: list[int]


class Arrived(NamedTuple):
    ids: list[int]
    vanished: list[str]


class Taken(Request[Arrived]):
    """Wait until the drops that `Find` named have been taken."""

    longest: ClassVar = {"drops": 200_000}

    drops: list[tuple[str, str]]
    mark: int
    cancel: bool = False  # as each is accepted, so that it never starts


class Waited(NamedTuple):
    unsuccessful: list[Task]  # the first of them
    ids: list[int]  # of all of them


class WaitFor(Request[Waited]):
    """Wait until these tasks have ended."""

    longest: ClassVar = {"ids": 1_000_000}

    ids: list[int]
    token: str | None = None  # of the task that waits, and so lends its slots
    progress: bool = False
    bare: bool = False  # the user named none, so any that waits on the caller is left out


class Status(Request[StatusReport]):
    """Ask for the state of the daemon and its queues."""


class Activity(Request[ActivityReport]):
    """Ask for the status, and the recent throughput of each queue."""


class Listed(NamedTuple):
    tasks: Table[TaskSummary]
    reached: int  # the id that the search has come to
    last: int  # the id at which it ends


class Listing(Request[Listed]):
    """Ask for the next tasks and batches in the order of their ids."""

    after: int
    last: int | None  # None at first
    only: Filter


class Row(NamedTuple):
    task: Task
    members: int  # how many tasks it has, if it is a batch


class Look(Request[Row]):
    """Ask for a task's row alone."""

    id: int


class Summarize(Request[TaskSummary]):
    """Ask for a task as a listing has it."""

    id: int


class Show(Request[TaskDetails]):
    """Ask for all that is known of a task."""

    id: int


class Script(NamedTuple):
    source: bytes  # as it was given


class GetScript(Request[Script]):
    """Ask for a task's script."""

    id: int


class Timeline(Request[TimelineReport]):
    """Ask for the attempts of a task or a batch, or else for all that ran since some time."""

    id: int | None
    since: float
    queue: str | None


class Metrics(Request[MetricsReport]):
    """Ask for the figures that Prometheus is given."""
