"""The holds: the reasons for one task to wait. Each is a class that says whether, why and how long.

To add one, write its file here and name it in the list in core.py. `show` then gives its reason.
What keeps a whole queue waiting is a gate, in gates.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from spoold.model.schedule import Wait
from spoold.model.task import Change, Event, Skip, Task

PIECE = 500  # the most tasks that one step changes in a turn of the loop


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
