"""One row of a table of config keys."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Key(NamedTuple):
    parse: Callable[[object], Any]
    meaning: str
    default: str = "none"  # as the manual words it
    inherited: bool = True
