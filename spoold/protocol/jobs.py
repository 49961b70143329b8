"""The requests that describe jobs and run them, and their replies."""

from typing import NamedTuple

from spoold.protocol.messages import Request
from spoold.protocol.submission import Submit

MAX_OTHERS = 1000  # names that recur and are not configured


class JobRun(NamedTuple):
    id: int
    state: str
    duration: float | None  # None if it has not run to an end


class JobStatus(NamedTuple):
    name: str
    configured: bool
    schedule: str | None
    next_at: float | None
    expect: float | None
    last_state: str | None
    last_success_at: float | None
    last_duration: float | None
    overdue: bool
    runs: list[JobRun]  # the last few, oldest first
    paused: bool = False
    paused_until: float | None = None  # None unless it is to resume by itself


class JobList(NamedTuple):
    jobs: list[JobStatus]
    left_out: int  # the names beyond MAX_OTHERS, whose last runs are the oldest


class ListJobs(Request[JobList]):
    """Ask for the configured jobs, and for the other names that recur."""


class DueTimes(NamedTuple):
    by_job: dict[str, list[float]]


class ListDueTimes(Request[DueTimes]):
    """Ask when each configured job is due, from now on for so many seconds."""

    span: float


class SubmitJob(Submit):
    """Run a configured job now. Only the name, the flags and `caller_is_told` say anything."""
