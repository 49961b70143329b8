"""The requests that a command may send to the daemon.

A request is a frame whose head has "ask", the name of one of these classes, and its fields. The
answer is one frame, which has "error" and "status" if the request was refused. `Wait` may be sent
frames with "progress" before that. After `Borrow`, both sides send whenever they have news.
"""

import math
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

from spoold.channel import BadMessage, Head
from spoold.model.names import is_os_text


class Submit(NamedTuple):
    """The payload is the script, or the batch's source."""

    queue: str | None
    name: str
    file: str | None
    argv: list[str]
    batch: bool
    flags: list[tuple[str, str]]
    cwd: str
    env: dict[str, str]
    umask: int


class Find(NamedTuple):
    """With no patterns: all that has not ended."""

    patterns: list[str]
    queue: str | None = None
    since: float | None = None


class Taken(NamedTuple):
    """Answered when the drops that `Find` named have been taken; their ids are above `mark`."""

    drops: list[tuple[str, str]]
    mark: int
    cancel: bool = False  # as each is accepted, so that it never starts


class Wait(NamedTuple):
    ids: list[int]
    token: str | None = None  # of the task that waits, and so lends its slots
    progress: bool = False
    bare: bool = False  # the user named none, so any that waits on the caller is left out


class Status(NamedTuple):
    activity: bool = False  # with the recent throughput


class Page(NamedTuple):
    after: int
    last: int | None
    states: list[str]
    queue: str | None


class Look(NamedTuple):
    """A task's row alone."""

    id: int


class Show(NamedTuple):
    id: int


class Source(NamedTuple):
    """The answer's payload is the script as it was given."""

    id: int


class Output(NamedTuple):
    """The answer's payload is the next piece."""

    id: int
    attempt: int
    stream: str
    offset: int


class Timeline(NamedTuple):
    id: int | None
    since: float
    queue: str | None


class Metrics(NamedTuple):
    pass


class Cancel(NamedTuple):
    ids: list[int]


class Retry(NamedTuple):
    ids: list[int]


class Pause(NamedTuple):
    queue: str | None
    paused: bool


class Slots(NamedTuple):
    queue: str | None
    slots: int


class Prune(NamedTuple):
    older_than: float | None
    queue: str | None


class Reload(NamedTuple):
    pass


class Borrow(NamedTuple):
    """Unless `handle` still stands, a new one comes with the answer, as a locked descriptor."""

    queue: str
    handle: str | None
    token: str | None  # of the task or borrowed command that the fan-out runs in


class SlotUpdate(NamedTuple):
    """Saying a thing twice is harmless, so after a restart all that is unanswered is said again."""

    asks: list[tuple[int, str, str, int, int]]  # key, name, command, weight, priority
    returns: list[tuple[int, str, int | None, int | None]]  # key, ending, exit code, signal


Request = (
    Submit | Find | Taken | Wait | Status | Page | Look | Show | Source | Output | Timeline
    | Metrics | Cancel | Retry | Pause | Slots | Prune | Reload | Borrow | SlotUpdate
)  # fmt: skip

MAX_CHANGED = 500  # tasks in one Cancel or Retry, which is one commit

_LONGEST = {"ids": 1_000_000, "drops": 200_000, "argv": 200_000}
_LONGEST_OTHER = 30_000
_BY_NAME = {kind.__name__.lower(): kind for kind in get_args(Request)}


def encode(request: Request) -> Head:
    return {"ask": type(request).__name__.lower(), **request._asdict()}


def decode(head: Head) -> Request:
    """Any local user can send anything, so each field is held to its annotation."""
    fields = dict(head)
    kind = _BY_NAME.get(str(fields.pop("ask", None)))
    if not kind or fields.keys() != kind.__annotations__.keys():
        raise BadMessage("the request is unknown. If spoold was upgraded, restart the daemon.")
    for name, shape in kind.__annotations__.items():
        most = MAX_CHANGED if kind in (Cancel, Retry) else _LONGEST.get(name, _LONGEST_OTHER)
        if isinstance(fields[name], list) and len(fields[name]) > most:
            raise BadMessage(f"a request may have at most {most:,} {name}. Make it in parts.")
        if not _fits(fields[name], shape):
            raise BadMessage(f'the request is garbled: "{name}" has a bad value.')
    request: Request = kind(**fields)
    return request


def _fits(value: Any, shape: Any) -> bool:
    if shape is str:
        return is_os_text(value)
    if shape is int:
        return type(value) is int and abs(value) < 1 << 62
    if shape is float:
        return _fits(value, int) or (type(value) is float and math.isfinite(value))
    if shape in (bool, NoneType):
        return type(value) is shape
    origin, parts = get_origin(shape), get_args(shape)
    if origin is UnionType:
        return any(_fits(value, part) for part in parts)
    if origin is dict:
        return type(value) is dict and all(map(is_os_text, [*value, *value.values()]))
    if type(value) is not list:
        return False
    if origin is tuple:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    if parts[0] is int and value:  # there may be a million
        return {*map(type, value)} == {int} and _fits(min(value), int) and _fits(max(value), int)
    return all(_fits(item, parts[0]) for item in value)
