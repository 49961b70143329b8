"""What a back end is given to run, and what it gives back."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

Limits = dict[str, tuple[int, int]]  # soft and hard, by names such as NOFILE; -1 is no limit
Credentials = tuple[int, int, list[int]]  # uid, gid and groups

Cause = Literal[
    "exit",  # it ended by itself
    "timeout",
    "cancel",
    "stop",
    "error",  # it cannot be started
    "lost",  # it may have run, and nobody saw it end
    "postponed",  # it surely did not run, and may be started again
]

# What a script needs of the file that it was submitted from.
Need = Literal[
    "directory",  # the attempt fails if its directory is out of reach
    "file",  # it runs in place even if it is new, and the attempt fails if it has changed
]


class Launch(NamedTuple):
    """One attempt. A payload goes with it: the script, if there is one, and then its stdin."""

    argv: list[str]  # a command, or the interpreter to which the script's path is appended
    file: str | None  # the script's base name
    directories: list[str]  # it starts in the first of these that it can enter
    env: dict[str, str]
    umask: int
    timeout: float | None
    kill_after: float
    script_size: int = 0
    starts_itself: bool = False  # the kernel can start the script, and names its process after it
    copy_is_reusable: bool = False  # the script surely never learns its own path
    locks_itself: bool = False  # it has no original, so its copies must be one file
    original: str | None = None  # the file that the script was submitted from
    real_path: str | None = None  # where the links in that path led at the time, if that is known
    alias: list[str] | None = None  # runs the copy under the original's name, in place of `argv`
    need: Need | None = None
    accepted_at: float = 0
    limits: Limits | None = None  # None: those of whoever starts it
    weight: int = 1
    process_options: Mapping[str, Any] = {}  # such as nice; only those that the task sets
    # `spoold run` has no use for the rest.
    token: str = ""
    credentials: Credentials | None = None  # if not the daemon's
    output: str = ""
    max_output: int = 0
    relayed: bool = False  # its submitter reads the output as it comes, so none may be dropped
    systemd: Sequence[str] = ()  # if there are any, it runs as a service with these properties
    needed_file: str | None = None  # the last word of `argv`; it must exist, and they may hide it

    @property
    def memory(self) -> int | None:
        return self.process_options.get("memory")

    @property
    def cpu(self) -> float | None:
        return self.process_options.get("cpu")

    def split(self, payload: bytes) -> tuple[bytes, bytes]:
        """Return the script and the standard input."""
        return payload[: self.script_size], payload[self.script_size :]


class Result(NamedTuple):
    """How an attempt ended. Old runners report to new daemons, so a new field needs a default."""

    ending: Cause
    problem: str | None = None  # explains the ending; with "exit", the attempt has failed
    exit_code: int | None = None
    signal: int | None = None
    ended_at: float | None = None
    duration: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    out_of_memory: bool = False
    note: str | None = None
    printed: bool = True  # False if it surely left no output
    output_lost: str | None = None  # why some of its output could not be stored
    output_shortened: str | None = None  # what, other than max_output, left only its head and tail

    def with_output_losses(self, lost: str | None, shortened: str | None) -> "Result":
        """Return this result with what became of its output, as values and as a note."""
        result = self._replace(output_lost=lost, output_shortened=shortened)
        if lost:
            return result.with_note(f"some of its output could not be kept: {lost}")
        if shortened:
            note = f"only the head and the tail of its output are kept: {shortened}"
            return result.with_note(note)
        return result

    def with_note(self, note: str | None) -> "Result":
        """Return this result with a further note, if there is one."""
        return self._replace(note=f"{self.note}; {note}" if self.note else note) if note else self
