"""A sheet is what a command shows, as lines and tables.

All text passes through `printable`, and none is ever read as markup.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from spoold.reporting import text

STATE_STYLES = {
    "queued": "blue",
    "running": "cyan",
    "succeeded": "green",
    "failed": "bold red",
    "timed-out": "bold red",
    "interrupted": "bold magenta",
    "rejected": "bold red",
    "cancelled": "yellow",
    "skipped": "yellow",
    "released": "dim",
}


class Cell(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    title: str
    right: bool = False
    share: int = 0  # of the room that is left on a terminal; 0: it is never cut
    cuts_middle: bool = False  # in place of the end, which is where names often differ
    drop_rank: int = 0  # a narrow terminal leaves out the highest first, and never 0
    optional: bool = False  # a terminal leaves it out if it is empty


COMMAND = Column("COMMAND", share=3, cuts_middle=True, optional=True)


class Grid(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell | str]]
    wraps: bool = False  # False: a cell that is too long is cut


Line = list[Cell]
Block = Grid | Line | Cell | str


def state(name: str) -> Cell:
    return Cell(name, STATE_STYLES[name])


def cell(content: Cell | str) -> Cell:
    shown, style = (content, "") if isinstance(content, str) else content
    return Cell(text.printable(shown), style)


def pieces(line: Line | Cell | str) -> Line:
    return [*map(cell, line)] if isinstance(line, list) else [cell(line)]


def moment(seconds: float | None) -> str:
    """Spell a time to the second, on the reader's clock."""
    return "-" if seconds is None else _spell_second(int(seconds))


def span(start: float | None, end: float | None = None) -> str:
    """Spell the time between two moments. Without an end, it lasts until now."""
    return "-" if start is None else text.duration(elapsed(start, end))


def elapsed(start: float, end: float | None) -> float:
    return max((end or time.time()) - start, 0)


@lru_cache(64)  # a long listing has many rows in each second
def _spell_second(whole: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(whole))
