"""A task as users are shown it, in a listing or a report."""

import shlex
from typing import NamedTuple, Self

from spoold.model.task import Task

LONGEST_COMMAND = 1000  # characters. Only `show` gives more.


class TaskSummary(NamedTuple):
    """A task or a batch. Its fields are the keys that `--json` documents."""

    id: int
    name: str
    queue: str
    state: str
    reason: str | None
    exit_code: int | None
    signal: int | None
    attempts: int
    batch: int | None
    stage: int | None
    accepted_at: float
    started_at: float | None
    ended_at: float | None
    kind: str
    command: list[str] | None  # a program and its arguments, or else one line for a shell

    @classmethod
    def of(cls, task: Task, command: list[str] | None) -> Self:
        return cls._make([*(getattr(task, name) for name in cls._fields[:-1]), command])

    @property
    def command_line(self) -> str | None:
        """Return its command as one would type it. A script has none."""
        if not self.command:
            return None
        return shlex.join(self.command) if self.kind == "command" else self.command[0]


class Filter(NamedTuple):
    """Which tasks a listing has. A field that is left empty lets all through."""

    states: tuple[str, ...] = ()
    queue: str | None = None
    names: tuple[str, ...] = ()  # or globs
    since: float | None = None  # they had not ended by then
    owner: int | None = None  # they run as this user, or were submitted by them
