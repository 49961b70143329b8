"""What the daemon needs of a place where attempts run."""

from collections.abc import Callable
from typing import Protocol

from spoold.config.file import Queue
from spoold.model.launch import Launch, Result
from spoold.model.options import Settings

# Called once for each attempt, with its token, and never from within a method of the back end.
Report = Callable[[str, Result], None]


class Backend(Protocol):
    """An attempt is reserved, recorded, started, reported, recorded again, and then released.

    The daemon may die between any two of these. The next one adopts each attempt that is recorded
    as running, and the back end tells the truth about it: a result, "postponed" if it surely
    never ran, else "lost". No method blocks.
    """

    lends_slots: bool

    def examine(self, queue: Queue) -> None:
        """For `spoold check`, so it alone may block. Raise a Refusal if no task could run."""

    def check(self, queue: Queue, options: Settings) -> None:
        """Raise a Refusal if a task with these options cannot run in this queue."""

    def reserve(self, queue: Queue, token: str) -> str:
        """Return all that `adopt` needs, whatever the config then says, or raise OSError."""

    def start(self, launch: Launch, payload: bytes) -> None:
        """Its output must come to lie in `launch.output`, in the format of `runner.output`."""

    def adopt(self, handle: str, token: str) -> None: ...

    def resume(self) -> None:
        """All has been adopted, so whatever else an earlier daemon left may go."""

    def cancel(self, token: str) -> None: ...

    def release(self, token: str) -> None:
        """Its result is stored, or its start never was."""

    def describe(self, token: str) -> dict[str, str]:
        """What `show` adds about a running attempt."""

    def enclosing(self, pid: int) -> str | None:
        """The token of the attempt that this process on our host is part of."""

    def drain(self, grace: float, kill: bool = False) -> None:
        """The daemon is stopping: end, after `grace`, whatever must not outlive it."""

    def is_drained(self) -> bool: ...

    def close(self) -> None: ...
