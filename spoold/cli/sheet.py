"""What a command shows, as lines and tables: plain text in a pipe, drawn by rich on a terminal.

All text passes through `printable`, and none is ever read as markup.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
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


class Grid(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell | str]]
    wraps: bool = False  # else a cell that is too long is cut


Block = Grid | Cell | str


def state(name: str) -> Cell:
    return Cell(name, STATE_STYLES[name])


def cell(content: Cell | str) -> Cell:
    shown, style = (content, "") if isinstance(content, str) else content
    return Cell(text.printable(shown), style)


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


def show(blocks: Iterable[Block]) -> None:
    if sys.stdout.isatty():
        from spoold.cli import terminal

        terminal.show(blocks)
    else:
        sys.stdout.writelines(f"{line}\n" for block in blocks for line in _plain(block))


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def _plain(block: Block) -> Iterator[str]:
    if not isinstance(block, Grid):
        yield cell(block).text
        return
    rows = [[cell(each).text for each in row] for row in block.rows]
    if any(column.title for column in block.columns):
        rows.insert(0, [column.title for column in block.columns])
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    for row in rows:
        fitted = zip(row, block.columns, widths, strict=True)
        yield "  ".join(t.rjust(w) if c.right else t.ljust(w) for t, c, w in fitted).rstrip()
