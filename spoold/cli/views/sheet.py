"""A sheet is what a command shows, as lines and tables.

All text passes through `printable`, and none is ever read as markup.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from spoold import text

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
}


class Cell(NamedTuple):
    text: str
    style: str = ""


class Column(NamedTuple):
    title: str
    right: bool = False
    share: int = 0  # of the room that is left on a terminal; 0: it is never cut
    names: bool = False  # they are cut in the middle
    spare: int = 0  # a narrow terminal does without it, the highest first


class Grid(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell | str]]
    wraps: bool = False  # else a cell that is too long is cut


Line = list[Cell]
Block = Grid | Line | Cell | str


def state(name: str) -> Cell:
    return Cell(name, STATE_STYLES[name])


def cell(content: Cell | str) -> Cell:
    shown, style = (content, "") if isinstance(content, str) else content
    return Cell(text.printable(shown), style)


def pieces(line: Line | Cell | str) -> Line:
    return [*map(cell, line)] if isinstance(line, list) else [cell(line)]


def moment(timestamp: str | None) -> str:
    """To the second, on the reader's clock."""
    if not timestamp:
        return "-"
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"


def span(start: str | None, end: str | None = None) -> str:
    """Until now, if there is no end."""
    if not start:
        return "-"
    until = datetime.fromisoformat(end) if end else datetime.now().astimezone()
    return text.duration(max((until - datetime.fromisoformat(start)).total_seconds(), 0))
