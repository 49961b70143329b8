"""How typed requests and replies cross the socket: as JSON objects, by field name.

A request's frame has "ask", the name of its class, "client", the sender's revision and version,
and its fields. The reply is one frame, which has "error", "status" and "kind" if the request was
refused; frames with "progress" may come before it.
A `bytes` field stands in the JSON as its length, and its content follows in the frame's payload.
"""

import dataclasses
import io
import math
from collections.abc import Callable, Collection, Mapping
from functools import cache
from operator import call
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from spoold import __version__
from spoold.errors import WrongVersion
from spoold.model.names import is_os_text
from spoold.system.channel import BadMessage, Head

REVISION = 3  # of the messages. Raise it in a release that changes any of them.

Reply = TypeVar("Reply")
T = TypeVar("T")

_Convert = Callable[[Any, Any], Any]  # takes a value, and the payload's parts or its reader
_Test = Callable[[Any], bool]
_CLIENT: Any = tuple[int, str]  # a revision and a version
_LONGEST_LIST = 30_000


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class Request(Generic[Reply]):
    """The base of every request. A subclass becomes a dataclass, and names its type of reply."""

    longest: ClassVar[Mapping[str, int]] = {}  # for the lists that may be longer than usual

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(cls, eq=False, repr=False)  # these would slow each command's start

    @classmethod
    def reply_type(cls) -> type[Reply]:
        kind: type[Reply] = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
        return kind


class Table(list[T]):
    """Named tuples of plain values. They are sent by column, which is much quicker for many."""


class WaitProgress(NamedTuple):
    """How far a request that takes long has come."""

    ended: int
    total: int


def name_of(kind: type[Request[Any]]) -> str:
    return kind.__name__.lower()


def encode(message: object) -> tuple[Head, bytes]:
    """Return the head and the payload of a request's or a reply's frame."""
    parts: list[bytes] = []
    shape: Any = type(message)
    head: Head = _converter(shape, sending=True)(message, parts) or {}
    if isinstance(message, Request):
        head["ask"], head["client"] = name_of(type(message)), [REVISION, __version__]
    return head, b"".join(parts)


def decode(kind: type[T], head: Head, payload: bytes = b"") -> T:
    """Read a message that comes from the daemon, and so needs no checking."""
    shape: Any = kind
    message: T = _converter(shape, sending=False)(head, io.BytesIO(payload))
    return message


def decode_request(
    kinds: Mapping[str, type[Request[Any]]], head: Head, payload: bytes = b""
) -> Request[Any]:
    """Read a request. Any local user can send anything, so each field is held to its type."""
    fields = dict(head)
    _require_revision(fields.pop("client", [1, "0.1.0"]))
    kind: Any = kinds.get(str(fields.pop("ask", None)))
    if not kind or fields.keys() != _fields(kind).keys():
        raise BadMessage("the request is garbled, or from another build. Restart the daemon.")
    for name, shape in _fields(kind).items():
        most = kind.longest.get(name, _LONGEST_LIST)
        if isinstance(fields[name], list) and len(fields[name]) > most:
            raise BadMessage(f"a request may have at most {most:,} {name}. Make it in parts.")
        if not _test(shape)(fields[name]):
            raise BadMessage(f'the request is garbled: "{name}" has a bad value.')
    request: Request[Any] = decode(kind, fields, payload)
    return request


def mismatch(daemon: str, client: str, is_older: bool) -> str:
    """Say that the daemon is older or newer than its client, and what to do."""
    if is_older:
        return f"the daemon ({daemon}) is too old for this spoold ({client}). Restart the daemon."
    return (
        f"the daemon ({daemon}) is too new for this spoold ({client}). "
        "Upgrade this one, or start its program again."
    )


def _require_revision(client: Any) -> None:
    if not _test(_CLIENT)(client):
        raise BadMessage('the request is garbled: "client" has a bad value.')
    revision, version = client
    if revision != REVISION:
        raise WrongVersion(mismatch(__version__, version[:40], is_older=revision > REVISION))


@cache
def _fields(shape: Any) -> dict[str, Any]:
    """Return the types of a dataclass's or a named tuple's fields, or nothing for another type."""
    names = getattr(shape, "_fields", ())
    if dataclasses.is_dataclass(shape):
        names = [field.name for field in dataclasses.fields(shape)]
    hints = get_type_hints(shape) if names else {}
    return {name: hints[name] for name in names}


def _unchanged(value: Any, _: Any) -> Any:
    return value


@cache
def _converter(shape: Any, *, sending: bool) -> _Convert:
    """Return what turns a value of this type into JSON's types, or back."""
    if shape is bytes:
        return _put_bytes if sending else lambda length, payload: payload.read(length)
    if shape is NoneType:
        return lambda *_: None
    if _fields(shape) or dataclasses.is_dataclass(shape):
        return _record_converter(shape, sending)
    origin, parts = get_origin(shape), [p for p in get_args(shape) if p is not NoneType]
    if origin is Table:
        return _table_converter(parts[0], sending)
    if origin is tuple and not sending:
        return lambda value, _: tuple(value)
    if origin not in (list, dict, Union, UnionType):
        return _unchanged
    if (inner := _converter(parts[-1], sending=sending)) is _unchanged:
        return _unchanged
    if origin is list:
        return lambda value, payload: [inner(item, payload) for item in value]
    if origin is dict:
        return lambda value, payload: {key: inner(item, payload) for key, item in value.items()}
    return lambda value, payload: None if value is None else inner(value, payload)


def _record_converter(shape: Any, sending: bool) -> _Convert:
    names = list(_fields(shape))
    converters = {name: _converter(each, sending=sending) for name, each in _fields(shape).items()}
    nested = [(name, each) for name, each in converters.items() if each is not _unchanged]

    def convert(value: Any, payload: Any) -> Any:
        if not sending:
            fields = {**value}
        elif isinstance(value, tuple):
            fields = dict(zip(names, value, strict=True))
        else:
            fields = {name: getattr(value, name) for name in names}
        for name, inner in nested:
            fields[name] = inner(fields[name], payload)
        return fields if sending else shape(**fields)

    return convert


def _table_converter(row: Any, sending: bool) -> _Convert:
    names = row._fields
    if sending:
        return lambda rows, _: dict(zip(names, zip(*rows, strict=True), strict=False))
    return lambda columns, _: Table(
        map(row._make, zip(*(columns.get(name, ()) for name in names), strict=True))
    )


def _put_bytes(value: bytes, parts: list[bytes]) -> int:
    parts.append(value)
    return len(value)


def _is_integer(value: Any) -> bool:
    return type(value) is int and abs(value) < 1 << 62


def _is_number(value: Any) -> bool:
    return _is_integer(value) or (type(value) is float and math.isfinite(value))


_PLAIN_TESTS: dict[type, _Test] = {
    str: is_os_text,
    int: _is_integer,
    bytes: _is_integer,
    float: _is_number,
}


@cache
def _test(shape: Any) -> _Test:
    """Return the function that tells whether a value from JSON has this type."""
    if shape in _PLAIN_TESTS:
        return _PLAIN_TESTS[shape]
    if shape is bool:
        return lambda value: type(value) is bool
    origin, parts = get_origin(shape), get_args(shape)
    if origin in (Union, UnionType):
        [other] = (_test(part) for part in parts if part is not NoneType)  # a request has no others
        return lambda value: value is None or other(value)
    if origin is Literal:
        return lambda value: value in parts
    if origin is tuple and parts[-1] is not ...:
        tests = [*map(_test, parts)]
        return lambda v: type(v) is list and len(v) == len(tests) and all(map(call, tests, v))
    if origin in (list, tuple):
        return lambda value: type(value) is list and _are_all(value, parts[0])
    if origin is dict:
        return lambda v: type(v) is dict and _are_all(v, str) and _are_all(v.values(), parts[1])
    fields = _fields(shape)
    return lambda value: (
        type(value) is dict
        and value.keys() == fields.keys()
        and all(_test(fields[name])(value[name]) for name in fields)
    )


def _are_all(items: Collection[Any], shape: Any) -> bool:
    """Tell whether all items have a type. Numbers and texts go in bulk: there may be a million."""
    if shape not in (int, str) or not items:
        return all(map(_test(shape), items))
    if {*map(type, items)} != {shape}:
        return False
    return is_os_text("".join(items)) if shape is str else _is_integer(max(map(abs, items)))
