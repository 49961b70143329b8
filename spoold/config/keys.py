"""What a key of the config is, and the parsers of values that only the config has.

A key is a field of `Config`, `Queue`, `Slurm`, `Job` or `HotFolder` that is made by `key`. That one
row drives the reader and the reference page.
"""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import field, fields
from typing import Any, NamedTuple

from spoold.model import names, values

MAX_SLOTS = 10_000
BACKENDS = ("local", "slurm")

_ADDRESS = re.compile(r"\w[\w.+='-]{0,127}(@[\w.-]{1,253})?", re.ASCII)
_MOST_ADDRESSES = 20


class Key(NamedTuple):
    """How a key is read, and how the manual describes it."""

    parse: Callable[[object], Any]
    meaning: str
    default: str = "none"  # as the manual words it
    inherited: bool = True  # at the top of the config, it serves every queue
    name: str | None = None  # in the config, if that is not the name of its field


def key(default: object, *description: Any, **traits: Any) -> Any:
    """Return a row: its default, or a function that makes it, and then a Key's fields."""
    metadata = {"key": Key(*description, **traits)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def table_of(holder: type) -> dict[str, Key]:
    """Return the keys of a class, by their names in the config."""
    return {name: row for name, _, row in _rows(holder)}


def arguments(holder: type, section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values in a parsed section that belong to a class, by the names of its fields."""
    return {attribute: section[name] for name, attribute, _ in _rows(holder) if name in section}


def _rows(holder: type) -> list[tuple[str, str, Key]]:
    rows = {each.name: each.metadata["key"] for each in fields(holder) if each.metadata}
    return [(row.name or attribute, attribute, row) for attribute, row in rows.items()]


slot_count = values.whole(1, MAX_SLOTS)


def command(value: object) -> list[str]:
    try:
        words = values.words(value) if type(value) is list else shlex.split(values.word(value))
    except ValueError:  # a quote is not closed
        words = []
    if not words:
        raise values.BadValue(value, 'a command such as "/bin/bash -e"')
    return words


def backend(value: object) -> str:
    if value not in BACKENDS:
        raise values.BadValue(value, " or ".join(f'"{name}"' for name in BACKENDS))
    return str(value)


def text(value: object) -> str:
    return "" if value == "" else values.word(value)


def spool(value: object) -> str:
    return "" if value == "" else values.absolute_path(value)


def hook(value: object) -> str | None:
    return None if value == "" else values.word(value)


def addresses(value: object) -> list[str]:
    """Read mail addresses. None of them can be taken for a flag, a file or a program."""
    parts = value if isinstance(value, list) else [value]
    found = [
        address
        for part in parts
        if part != ""
        for address in re.split(r"[\s,;]+", values.word(part))
        if address
    ]
    for address in found:
        if not _ADDRESS.fullmatch(address):
            raise values.BadValue(address, 'a user or a bare address such as "ops@example.org"')
    if len(found) > _MOST_ADDRESSES:
        raise values.BadValue(found, f"a list of up to {_MOST_ADDRESSES} addresses")
    return [*dict.fromkeys(found)]


def job_command(value: object) -> str:
    """Read a shell command, or the path of a .tasks file, which must be absolute."""
    text = values.word(values.word(value).strip())
    if names.is_batch(text) and len(text.split()) == 1:
        return values.absolute_path(text)
    return text
