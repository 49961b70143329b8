"""The replies that `status`, `top`, `show` and `metrics` are drawn from.

The fields of StatusReport and TaskDetails, at any depth, are the keys that `--json` documents.
"""

from typing import Literal, NamedTuple

from spoold.protocol.summary import TaskSummary

OptionSetting = str | float | bool | list[str]


class DaemonStatus(NamedTuple):
    state: Literal["running", "stopping", "down"]
    pid: int | None
    version: str | None


class LeftAlone(NamedTuple):
    """A file in a spool that is no drop."""

    name: str
    reason: str


class QueueStatus(NamedTuple):
    name: str
    spool: str | None  # this and the next are None for a queue that has left the config
    backend: str | None
    slots: int
    taken: int
    paused: bool
    paused_until: float | None  # None unless it is to resume by itself
    obstacle: str | None  # why nothing starts, however many slots are free
    counts: dict[str, int]  # by state
    protection: str | None  # of a script spool, from a second write to one name
    protection_cause: str | None  # why it is partial
    spool_used: bool  # a file has been dropped since the daemon started
    dropped: int  # files that are yet to be taken
    arriving: list[str]  # the first of them
    left_alone: list[LeftAlone]  # the first of them
    left_alone_count: int


class RunningTask(NamedTuple):
    task: TaskSummary
    slot: int
    held_by: str | None  # the background process that keeps the slot, now that the script is over


class StoredOutput(NamedTuple):
    used: int  # in bytes
    limit: int


class StatusReport(NamedTuple):
    daemon: DaemonStatus
    troubles: list[str]
    unheard: str | None  # a warning, if no mail or hook would report a failure
    output: StoredOutput
    everyones: bool  # whether it covers all users' tasks, and not only the caller's
    counts: dict[str, int]  # by state
    queues: list[QueueStatus]
    running: list[RunningTask]
    failures: list[TaskSummary]  # the latest first


class Pace(NamedTuple):
    """How fast a queue moves. A field is None when there is nothing to go by."""

    per_minute: float | None
    seconds_left: float | None


class ActivityReport(NamedTuple):
    status: StatusReport
    paces: dict[str, Pace]  # by queue


class AttemptSummary(NamedTuple):
    number: int
    state: str
    reason: str | None
    exit_code: int | None
    signal: int | None
    slot: int
    started_at: float
    ended_at: float | None
    duration: float | None
    cpu_time: float | None
    peak_memory: int | None
    note: str | None


class BatchSummary(NamedTuple):
    total: int
    ended: int
    succeeded: int
    stage: int | None
    unsuccessful: list[TaskSummary]  # the first of them


class TaskDetails(NamedTuple):
    task: TaskSummary
    user: str
    submitter: str
    options: dict[str, OptionSetting]
    note: str | None
    file: str | None  # where a hot folder's file is now
    waiting: str | None  # why it is still queued, for people
    waiting_for: str | None  # the same in one word
    waiting_until: float | None
    place: int | None  # in the line for its lock or for a slot, from 1
    backend: dict[str, str]  # what its back end knows of the running attempt
    history: list[AttemptSummary]
    stderr: list[str]  # the last lines
    tasks: BatchSummary | None
    earlier: list[TaskSummary]  # the runs of the same name before it, oldest first


class QueueMetrics(NamedTuple):
    name: str
    slots: int
    taken: int
    paused: bool
    in_service: bool
    queued: int
    running: int
    ended: dict[str, int]  # by state, ever
    oldest_queued: float  # its age in seconds
    buckets: list[tuple[str, int]]  # a bound, and the attempts that took no longer
    seconds: float  # of all attempts together


class JobMetrics(NamedTuple):
    name: str
    last_success_at: float | None
    last_duration: float | None
    overdue: bool


class MetricsReport(NamedTuple):
    up: bool
    troubles: int
    output: StoredOutput
    queues: list[QueueMetrics]
    jobs: list[JobMetrics]  # those of the config
