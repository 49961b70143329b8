"""A task, its states, and what is stored of it."""

from enum import StrEnum
from typing import Any, Literal, NamedTuple

from spoold.model.launch import Result


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed-out"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    RELEASED = "released"  # it gave back a borrowed slot, and its result is not known


# Every legal change of state. The store refuses any other.
CHANGES: dict[State, set[State]] = {
    # A batch that is opened again fails from here if none of its tasks comes to run.
    State.QUEUED: {State.RUNNING, State.CANCELLED, State.SKIPPED, State.FAILED},
    State.RUNNING: {
        State.SUCCEEDED,
        State.FAILED,
        State.TIMED_OUT,
        State.CANCELLED,
        State.INTERRUPTED,
        State.RELEASED,
        State.QUEUED,  # for a retry, or because it never started
    },
    State.SUCCEEDED: set(),
    State.FAILED: {State.QUEUED},
    State.TIMED_OUT: {State.QUEUED},
    State.CANCELLED: {State.QUEUED},
    State.INTERRUPTED: {State.QUEUED},
    State.SKIPPED: {State.QUEUED},
    State.REJECTED: set(),
    State.RELEASED: set(),
}

RETRIED = {State.FAILED, State.TIMED_OUT, State.INTERRUPTED}
FAILURES = {*RETRIED, State.REJECTED}  # the states that raise an alert

# What a task was skipped for. Code goes by this, and never by the wording of a reason.
SkipCause = Literal[
    "after",  # a task that it was to run after did not succeed
    "stage",  # an earlier stage of its batch did not succeed
    "unique",  # an unfinished task has the same unique key
    "overlap",  # an earlier run of its job has not ended
    "missed",  # its due time had passed by more than its job's catch_up
    "file",  # its file has left the hot folder
]


class Skip(NamedTuple):
    """Why a task is never to run."""

    cause: SkipCause
    reason: str  # for people


Kind = Literal["script", "line", "command", "borrowed", "batch", "data", "hook"]

# What has made a task that recurs. The comment in question is `# spoold:`.
CronOrigin = Literal["cron line", "commented cron line"]
Origin = Literal["schedule", CronOrigin]

# The queue of the daemon's own hooks. No config can name it, and no user sees it.
HOOK_QUEUE = ""


class Task(NamedTuple):
    """A task or a batch. The two share their ids."""

    id: int
    kind: Kind
    name: str
    queue: str
    uid: int  # whom it runs as
    submitter: int  # the same for a drop
    accepted_at: float
    state: str = State.QUEUED
    reason: str | None = None
    batch: int | None = None
    stage: int | None = None
    priority: int = 0
    weight: int = 1
    hold: str | None = None  # the cause that keeps a queued task from being ready
    not_before: float | None = None
    unique_key: str | None = None
    note: str | None = None
    attempts: int = 0
    retries_used: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    locks: str | None = None  # their names, one a line
    skipped_for: SkipCause | None = None

    @property
    def lock_names(self) -> list[str]:
        return self.locks.split("\n") if self.locks else []

    @property
    def is_ready(self) -> bool:
        return self.state == State.QUEUED and not self.hold

    @property
    def label(self) -> str:
        return f"{'batch' if self.kind == 'batch' else 'task'} {self.id} ({self.name})"


class Context(NamedTuple):
    """What a submitted task keeps of its submitter."""

    gid: int
    groups: list[int]
    cwd: str
    env: dict[str, str]
    umask: int
    limits: dict[str, tuple[int, int]] | None = None  # soft and hard, by names such as NOFILE


class Spec(NamedTuple):
    """How a task starts. It may hold secrets.

    It is stored by position, so a field may be added at the end, with a default, and no more.
    """

    options: dict[str, Any]
    file: str | None = None  # a script's or a batch's base name
    argv: list[str] | None = None
    context: Context | None = None  # None: it runs as a drop does
    flags: dict[str, Any] | None = None  # those of a batch, which outrank its scripts' headers
    path: str | None = None  # where a submitted script or directory lay
    caller_is_told: bool = False  # its submitter waits for the result, and needs no mail
    variables: dict[str, str] | None = None  # a hook's, which outrank the SPOOLD_ ones
    output: str | None = None  # a hook's output directory
    real_path: str | None = None  # where a submitted script lay, with all links followed
    is_submitted: bool = False  # its text came from a caller, even if it has the name of a job
    origin: Origin | None = None
    inherits_locale: bool = True  # without a context, it gets the daemon's if PAM sets none
    is_confined: bool = False  # by its job's own `systemd`, so it must not run without that job


class Body(NamedTuple):
    """All that is needed to start a task."""

    spec: Spec
    source: bytes = b""  # the script or the batch, as it was given
    stdin: bytes = b""


class Proposal(NamedTuple):
    """A task or a batch that has been checked, and lacks only an id."""

    task: Task
    spec: Spec
    source: bytes = b""
    total: int = 0  # a batch's tasks
    stdin: bytes = b""


class Attempt(NamedTuple):
    """One run of a task."""

    task: int
    number: int
    token: str
    backend: str
    handle: str  # where its back end finds it again
    slot: int
    weight: int
    started_at: float
    cancelled: bool = False
    state: str = State.RUNNING
    reason: str | None = None
    ended_at: float | None = None
    duration: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    note: str | None = None
    output_lost: str | None = None  # these two as in `Result`
    output_shortened: str | None = None


Change = Literal[
    "accepted",
    "started",
    "cancelling",  # its running attempt is to be ended
    "deferred",  # an attempt did not succeed, and another will follow
    "postponed",  # an attempt never began, so the task is queued as before
    "reopened",  # it had ended, and is queued again
    "ended",
]


class Event(NamedTuple):
    """A change to a task. Observers get it within the transaction that stores it."""

    what: Change
    task: Task
    result: Result | None = None  # of the attempt that has just ended
    detail: str | None = None
