"""What the scheduler needs of a place where attempts run."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from spoold.config.file import Queue
from spoold.model.launch import Launch, Result
from spoold.model.options import Settings

# Called once for each attempt, with its token, and never from within a method of the back end.
Report = Callable[[str, Result], object]


class Supervisor(ABC):
    """An attempt is reserved, recorded, started, reported, recorded again, and then released.

    The daemon may die between any two of these. The next one adopts each attempt that is recorded
    as running, and the supervisor tells the truth about it: a result, "postponed" if it surely
    never ran, else "lost". No method blocks.
    """

    @abstractmethod
    def adopt(self, handle: str, token: str) -> None:
        """Take over an attempt that an earlier daemon recorded."""

    @abstractmethod
    def resume(self) -> None:
        """Clear away what an earlier daemon left, now that all that runs has been adopted."""

    @abstractmethod
    def cancel(self, token: str) -> None:
        """Begin to end an attempt. Its result is reported as usual."""

    @abstractmethod
    def release(self, token: str) -> None:
        """Forget an attempt: its result is stored, or its start never was."""

    def describe(self, token: str) -> dict[str, str]:
        """Return what `show` adds about a running attempt."""
        return {}


class Backend(Supervisor):
    """A supervisor that starts attempts itself, and that a queue's `backend` can name."""

    lends_slots: bool

    @abstractmethod
    def examine(self, queue: Queue) -> None:
        """Raise a Refusal if no task could run. This is for `spoold check`, so it may block."""

    @abstractmethod
    def check(self, queue: Queue, options: Settings) -> None:
        """Raise a Refusal if a task with these options cannot run in this queue."""

    @abstractmethod
    def reserve(self, queue: Queue, token: str) -> str:
        """Return a handle: all that `adopt` needs, whatever the config then says.

        An OSError leaves the task queued, with its text as the reason.
        """

    @abstractmethod
    def start(self, launch: Launch, payload: bytes) -> None:
        """Begin an attempt. Its output goes to `launch.output`, as `output.stream` lays it out."""
