"""The public Python API. docs/reference/python.md is its manual."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, Self, TypeAlias

from spoold.config import paths
from spoold.errors import KINDS, OutputLost, Refusal, TimedOut, WrongUsage
from spoold.model import values
from spoold.model.names import is_id, is_os_text
from spoold.model.task import State
from spoold.protocol.commands import Changed
from spoold.protocol.output import OpenLog, read_log
from spoold.protocol.queries import Summarize
from spoold.protocol.remote import Remote
from spoold.protocol.submission import Submit, checked_flags, submission, submit
from spoold.protocol.summary import Filter, TaskSummary

Word: TypeAlias = str | os.PathLike[str]
Duration: TypeAlias = float | str | timedelta
_Single: TypeAlias = "Word | float | timedelta | datetime | TaskHandle"
OptionValue: TypeAlias = "_Single | Iterable[_Single] | Mapping[str, Word] | None"

_STREAMS = {"stdout": 1, "stderr": 2}
_MOST_IDLE = 16  # connections that are kept for later calls
_BASH_ESCAPES = {code: f"\\x{code:02x}" for code in range(256) if not 32 <= code < 127} | {
    ord(character): f"\\{character}" for character in "\\'"
}


@dataclass(frozen=True)
class TaskHandle:
    """A task or a batch, as it was when this was made. Its methods ask the daemon afresh."""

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
    accepted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    kind: str
    command: list[str] | None = field(hash=False)
    _client: "Client" = field(repr=False, compare=False)

    def wait(self, timeout: Duration | None = None) -> "TaskHandle":
        """Return the task once it has ended, whatever its result."""
        return self._client.wait(self, timeout)

    def output(
        self, stream: Literal["stdout", "stderr"] = "stdout", *, partial: bool = False
    ) -> bytes:
        """Return what its latest attempt has written so far."""
        return self._client.output(self, stream, partial=partial)

    def cancel(self) -> None:
        self._client.cancel(self)

    def retry(self, *, as_submitted: bool = False) -> None:
        self._client.retry(self, as_submitted=as_submitted)


TaskRef: TypeAlias = TaskHandle | int | str  # a task, its id, or a name for its latest run


class Client:
    """A connection to a daemon. It is safe in threads, and across a fork.

    It finds the daemon as the command does: by `root` or `user`, else by the environment.
    """

    def __init__(self, root: Word | None = None, *, user: bool = False) -> None:
        self._paths = paths.find(os.fspath(root) if root else None, user)
        self._idle: list[tuple[object, Remote]] = []  # each with the identity that it was made by

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections that are not in use. A later call makes a new one."""
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].transport.close()

    def submit(
        self,
        command: Sequence[Word],
        *,
        queue: str | None = None,
        name: str | None = None,
        stdin: bytes = b"",
        **options: OptionValue,
    ) -> TaskHandle:
        """Queue a program with its arguments, and return once the task is safely stored."""
        if not isinstance(stdin, bytes):
            raise WrongUsage("give stdin as bytes.")
        request = _submission(queue, options)
        request.argv, request.stdin = _argv(command), stdin
        request.name = name or os.path.basename(request.argv[0])
        return self._submit(request)

    def submit_batch(
        self,
        *stages: Iterable[Sequence[Word]],
        queue: str | None = None,
        name: str = "batch",
        **options: OptionValue,
    ) -> TaskHandle:
        """Queue all these commands or none. A stage starts when the one before it has succeeded."""
        request = _submission(queue, options)
        source = "wait\n".join("".join(map(_line, stage)) for stage in stages)
        request.name, request.batch, request.source = name, True, source.encode()
        return self._submit(request)

    def get(self, task: TaskRef) -> TaskHandle:
        """Return a task as it is now."""
        with self._remote() as remote:
            return self._handle(remote.read(Summarize(_id(remote, task))))

    def list(
        self,
        *names: str,
        state: str | None = None,
        queue: str | None = None,
        since: datetime | timedelta | None = None,
    ) -> list[TaskHandle]:
        """Return the tasks and batches that have these names or globs, or all, oldest first."""
        if state not in (None, *State):
            raise WrongUsage(f'there is no state "{state}". Choose from: {", ".join(State)}.')
        if isinstance(since, timedelta):
            since = datetime.now().astimezone() - since
        if not isinstance(since, datetime | None):
            raise WrongUsage("give since as a datetime or a timedelta.")
        only = Filter((state,) if state else (), queue, names, since.timestamp() if since else None)
        with self._remote() as remote:
            return [*map(self._handle, remote.tasks(only))]

    def wait(self, task: TaskRef, timeout: Duration | None = None) -> TaskHandle:
        """Return a task once it has ended, whatever its result. It outlives a restart."""
        with self._remote() as remote:
            task_id = _id(remote, task)
            try:
                with remote.transport.within(None if timeout is None else _seconds(timeout)):
                    remote.wait([task_id])
            except TimedOut:
                raise TimedOut(f"gave up waiting for task {task_id}. It goes on.") from None
            return self._handle(remote.read(Summarize(task_id)))

    def output(
        self,
        task: TaskRef,
        stream: Literal["stdout", "stderr"] = "stdout",
        *,
        partial: bool = False,
    ) -> bytes:
        """Return what a task's latest attempt has written so far, or each task's of a batch.

        If some of it was not kept, raise OutputLost, or with `partial` return what there is.
        """
        if stream not in _STREAMS:
            raise WrongUsage(f'there is no stream "{stream}". Choose stdout or stderr.')
        found = bytearray()
        with self._remote() as remote:
            for page in read_log(remote.read, OpenLog([_id(remote, task)])):
                for loss in () if partial else page.losses:
                    if loss.stream in (None, _STREAMS[stream]):
                        raise OutputLost(loss.message)
                found += b"".join(c.data for c in page.chunks if c.stream == _STREAMS[stream])
        return bytes(found)

    def cancel(self, task: TaskRef) -> None:
        """End a queued task, or have a running one ended. `wait` tells when it has."""
        with self._remote() as remote:
            _require_changed(remote.cancel([_id(remote, task, cancel=True)]))

    def retry(self, task: TaskRef, *, as_submitted: bool = False) -> None:
        """Queue a task again that did not succeed, with what was skipped because of it."""
        with self._remote() as remote:
            _require_changed(remote.retry([_id(remote, task)], as_submitted))

    def _submit(self, request: Submit) -> TaskHandle:
        with self._remote() as remote:
            task = submit(remote.transport, request)
        return self._handle(TaskSummary.of(task, request.argv or None))

    def _handle(self, task: TaskSummary) -> TaskHandle:
        fields = task._asdict()
        for name in ("accepted_at", "started_at", "ended_at"):
            fields[name] = fields[name] and datetime.fromtimestamp(fields[name]).astimezone()
        return TaskHandle(**fields, _client=self)

    @contextmanager
    def _remote(self) -> Iterator[Remote]:
        """Lend a connection to one call.

        The daemon knows a caller by who connected, so none is used after a fork or a setuid.
        """
        identity = os.getpid(), os.geteuid(), os.getegid(), os.getgroups()
        try:
            made_by, remote = self._idle.pop()
        except IndexError:
            made_by, remote = identity, Remote(self._paths)
        if made_by != identity:
            remote.transport.close()
        try:
            yield remote
        finally:
            if len(self._idle) < _MOST_IDLE:
                self._idle.append((identity, remote))
            else:
                remote.transport.close()


def _id(remote: Remote, task: TaskRef, cancel: bool = False) -> int:
    if not isinstance(task, str):
        return task.id if isinstance(task, TaskHandle) else task
    # The brackets keep a name that came from a user from being taken for a glob or an id.
    literal = "".join(f"[{each}]" if each in "*?[" else each for each in task)
    if is_id(literal):
        literal = f"[{literal[0]}]{literal[1:]}"
    return remote.find([literal], cancel=cancel)[-1]


def _require_changed(replies: Iterable[Changed]) -> None:
    for reply in replies:
        for kind, message in reply.refused:
            raise KINDS[kind](message)


def _submission(queue: str | None, options: Mapping[str, OptionValue]) -> Submit:
    pairs = [(name, text) for name, value in options.items() for text in _spellings(name, value)]
    try:
        flags = checked_flags(pairs)
    except Refusal as mistake:
        raise WrongUsage(str(mistake)) from None
    return submission(queue or os.environ.get("SPOOLD_QUEUE") or None, flags, os.environ)


def _spellings(name: str, value: OptionValue) -> list[str]:
    """Return an option's value as the flags would have it, with a text for each repeat."""
    if value is None:
        return []
    if isinstance(value, Mapping):
        if bad := [key for key, each in value.items() if each is None or "=" in str(key)]:
            raise WrongUsage(f'{name}: "{bad[0]}" needs a value, and a name without "=".')
        return [f"{key}={_spell(each)}" for key, each in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [*map(_spell, value)]
    return [f"{value:03o}" if name == "umask" and isinstance(value, int) else _spell(value)]


def _spell(value: _Single) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return f"{value:f}".removesuffix(".000000")
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, TaskHandle):
        return str(value.id)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _seconds(timeout: Duration) -> float:
    try:
        return values.duration(_spell(timeout))
    except Refusal as mistake:
        raise WrongUsage(f"timeout: {mistake}.") from None


def _argv(command: Sequence[Word]) -> list[str]:
    if isinstance(command, str | bytes | os.PathLike) or not command:
        raise WrongUsage('give a command as a list, such as ["gzip", path] or ["sh", "-c", line].')
    argv = [
        os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else word for word in command
    ]
    if not all(map(is_os_text, argv)):
        raise WrongUsage("each word of a command must be a path, or a string without a NUL.")
    return argv


def _line(command: Sequence[Word]) -> str:
    """Return a batch's line that runs a command. Bash expands nothing in it."""
    quoted = (
        shlex.quote(word)
        if word.isprintable()
        else f"$'{os.fsencode(word).decode('latin-1').translate(_BASH_ESCAPES)}'"
        for word in _argv(command)
    )
    return f"exec -- {' '.join(quoted)}\n"
