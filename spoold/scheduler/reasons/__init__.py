"""The reasons to wait. Each is one class that says whether, why and until when.

A Hold keeps one task from being ready. A Gate keeps a whole queue from starting anything. To add
either, write its file here and name it in the list in core.py. `show` and `status` then give it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import IntEnum, auto

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.model.task import Change, Event, Skip, Task

PIECE = 500  # the most tasks that one unit changes in a turn of the loop


class Hold(ABC):
    """A reason for one queued task to wait. Its cause is stored in the task's row."""

    follows: tuple[Change, ...] = ()  # the events that `affected` is asked about

    @abstractmethod
    def check(self, task: Task, now: float) -> Wait | Skip | None:
        """Say why the task must wait, or return None to pass it on. This changes nothing."""

    def reach(self, task: Task) -> None:
        """Note that a task has passed all earlier holds, before it is checked against this one."""
        return

    def affected(self, event: Event) -> Iterable[Task]:
        """Return the tasks that are to be checked again because of a change to another."""
        return ()

    def due(self, now: float) -> Iterable[Task]:
        """Return a piece of the tasks that are to be checked again by now."""
        return ()

    def next_due(self, now: float) -> float | None:
        """Return the time at which `due` next has any."""
        return None


class Lane(IntEnum):
    """The kinds of start that gates tell apart."""

    ORDINARY = auto()
    AWAITED = auto()  # a command is blocked until it has run
    NESTED = auto()  # a fan-out's command, in the slot of the task that the fan-out runs in
    WEIGHTLESS = auto()  # a task of weight 0


class Gate(ABC):
    """A reason for a whole queue to start nothing."""

    stops: tuple[Lane, ...] = (Lane.ORDINARY, Lane.AWAITED)
    counts_starts = False  # a start can close it, so it is told of each

    def concerns(self, queue: Queue) -> bool:
        """Tell whether a queue's config calls for this gate. If not, the gate is never asked."""
        return True

    @abstractmethod
    def check(self, queue: Queue, now: float) -> Wait | None:
        """Say why the queue is closed. It is checked again at `until`, or when it is woken."""

    def started(self, queue: Queue, now: float) -> None:
        """Note a start in one of the lanes that this gate stops."""
        return
