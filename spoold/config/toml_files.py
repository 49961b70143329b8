"""Finding the config's files, and reading each as TOML."""

import os
import re
from typing import Any, NamedTuple

import tomli

from spoold.config.paths import Paths
from spoold.errors import BadConfig

MAX_SIZE = 1 << 20

Table = dict[str, Any]


class Trial(NamedTuple):
    """A file that is read as if it were installed."""

    file: str
    name: str  # the config's name, or else a drop-in's


def in_order(paths: Paths, trial: Trial | None = None) -> list[str]:
    """Return the config's path and its drop-ins', as they are read."""
    found = {name: f"{paths.drop_ins}/{name}" for name in _names(paths) if name.endswith(".toml")}
    main = paths.config
    if trial and trial.name == os.path.basename(main):
        main = trial.file
    elif trial:
        found[trial.name] = trial.file
    return [main, *(found[name] for name in sorted(found))]


def unread(paths: Paths) -> list[str]:
    """Return the paths of what lies among the drop-ins, and is not named like one."""
    return [f"{paths.drop_ins}/{name}" for name in _names(paths) if not name.endswith(".toml")]


def read(path: str) -> str:
    """Return a file's text. One that does not exist is empty."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SIZE + 1)
    except FileNotFoundError:
        if os.path.islink(path):
            raise BadConfig("it is a link to a file that does not exist.") from None
        return ""
    except OSError as error:
        raise BadConfig(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadConfig("it is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_SIZE:
        raise BadConfig(f"it is larger than {MAX_SIZE >> 20} MiB.")
    return text


def parse(text: str) -> Table:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise BadConfig(f"{error}. {_hint(error)}".rstrip()) from None
    except (ValueError, RecursionError):
        raise BadConfig("it holds a number that is too long, or nests too deeply.") from None


def somewhere(paths: Paths) -> str:
    """Return what to name for a fault that shows only once the files are merged."""
    return f"{paths.config} or {paths.drop_ins}" if _names(paths) else paths.config


def _names(paths: Paths) -> list[str]:
    try:
        return sorted(name for name in os.listdir(paths.drop_ins) if not name.startswith("."))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise BadConfig(f"{paths.drop_ins}: it cannot be read: {error.strerror}.") from None


def _hint(error: tomli.TOMLDecodeError) -> str:
    """Say how to mend a line, without quoting it, since it may hold a secret."""
    line = error.doc.split("\n")[error.lineno - 1]
    if "overwrite" in error.msg or "twice" in error.msg:
        return "It is set twice. Keep one."
    character = line[error.colno - 1 : error.colno]
    if not character.isprintable():
        return f"There is an invisible character, U+{ord(character):04X}. Type a plain space."
    if "\\" in error.msg:
        return "Put text that has a backslash in 'single quotes'."
    if key := re.match(r"\s*([\w-]+)\s*=", line):
        return f'Text needs straight quotes, as in {key[1]} = "...".'
    return "A line is key = value, a [table] or a # comment."
