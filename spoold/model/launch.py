"""What a back end is given to run, and what it gives back."""

from typing import Literal, NamedTuple

# In the environment of each process of an attempt, which it names beyond doubt.
TOKEN_VARIABLE = "SPOOLD_TOKEN"

Limits = dict[str, tuple[int, int]]  # soft and hard, by names such as NOFILE; -1 is no limit
Credentials = tuple[int, int, list[int]]  # uid, gid and groups

Ending = Literal[
    "exit",  # it ended by itself
    "timeout",
    "cancel",
    "stop",
    "error",  # it cannot be started
    "lost",  # it may have run, and nobody saw it end
    "postponed",  # it surely did not run, and may be started again
]


class Launch(NamedTuple):
    """One attempt. A payload goes with it: the script if `file` is set, else its standard input."""

    token: str
    argv: list[str]  # the path of the script's copy is appended
    file: str | None  # the base name of that copy
    directories: list[str]  # it starts in the first of these that it can enter
    env: dict[str, str]
    umask: int
    credentials: Credentials | None  # if not the daemon's
    output: str
    max_output: int
    timeout: float | None
    kill_after: float
    weight: int = 1
    nice: int = 0
    memory: int | None = None
    cpu: float | None = None
    relayed: bool = False  # its submitter reads the output as it comes, so none may be dropped


class Result(NamedTuple):
    """Old runners report to new daemons, so a field may be added, with a default, and no more."""

    ending: Ending
    problem: str | None = None  # what lies behind "error", "lost" or "postponed"
    exit_code: int | None = None
    signal: int | None = None
    ended_at: float | None = None
    duration: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    out_of_memory: bool = False
    note: str | None = None
    printed: bool = True  # False if it surely left no output
