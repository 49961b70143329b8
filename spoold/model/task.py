"""A task, its states, and how the end of an attempt decides the next one."""

import signal
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from spoold import text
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
        State.QUEUED,  # for a retry, or because it never started
    },
    State.SUCCEEDED: set(),
    State.FAILED: {State.QUEUED},
    State.TIMED_OUT: {State.QUEUED},
    State.CANCELLED: {State.QUEUED},
    State.INTERRUPTED: {State.QUEUED},
    State.SKIPPED: {State.QUEUED},
    State.REJECTED: set(),
}

RETRIED = {State.FAILED, State.TIMED_OUT, State.INTERRUPTED}
FAILURES = {*RETRIED, State.REJECTED}  # what `on_failure` is told of

Kind = Literal["script", "line", "command", "borrowed", "batch"]

# What keeps a queued task from being ready. A "delay" is a span, and an "at" a time on the clock.
Hold = Literal["after", "delay", "at", "stage"]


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
    hold: Hold | None = None
    not_before: float | None = None
    unique_key: str | None = None
    note: str | None = None
    attempts: int = 0
    retries_used: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None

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


class Spec(NamedTuple):
    """How a task starts. It may hold secrets."""

    options: dict[str, Any]
    file: str | None = None  # a script's or a batch's base name
    argv: list[str] | None = None
    context: Context | None = None  # None: it runs as a drop does
    flags: dict[str, Any] | None = None  # those of a batch, which outrank its scripts' headers


class Attempt(NamedTuple):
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


def verdict(result: Result, timeout: float = 0) -> tuple[State, str | None]:
    """The state that an attempt ends in, and the reason."""
    match result.ending:
        case "exit" if result.exit_code == 0:
            return State.SUCCEEDED, None
        case "exit":
            return State.FAILED, _how_it_ended(result)
        case "timeout":
            limit = f" of {text.duration(timeout)}" if timeout else ""
            return State.TIMED_OUT, f"it ran past its timeout{limit}"
        case "cancel":
            return State.CANCELLED, "it was cancelled while it ran"
        case "stop":
            return State.INTERRUPTED, "it was stopped before it had ended"
        case "error":
            return State.FAILED, f"it could not start: {result.problem}"
        case "lost":
            return State.INTERRUPTED, result.problem
        case "postponed":
            return State.CANCELLED, "it got a slot, and was not started"


def _how_it_ended(result: Result) -> str:
    if result.signal is None:
        how = f"exit status {result.exit_code}"
    else:
        names = {int(number): number.name for number in signal.Signals}
        how = f"killed by {names.get(result.signal, 'a signal')} ({result.signal})"
    return f"{how}: the kernel killed it for lack of memory" if result.out_of_memory else how
