"""What a command shows, as lines and tables: plain text in a pipe, drawn by rich on a terminal.

All text passes through `printable`, and none is ever read as markup.
"""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from spoold import text
from spoold.cli.views.widths import width

_WIDEST_PADDING = 40  # in a pipe nothing is cut, and one long name must not widen every row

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


def show(blocks: Iterable[Block]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack a name's characters
    if sys.stdout.isatty():
        from spoold.cli.views import terminal

        terminal.show(blocks)
    else:
        sys.stdout.writelines(f"{line}\n" for block in blocks for line in _plain(block))


def show_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def _plain(block: Block) -> Iterator[str]:
    if not isinstance(block, Grid):
        yield "".join(piece.text for piece in pieces(block)).rstrip()
        return
    rows = [[cell(each).text for each in row] for row in block.rows]
    if any(column.title for column in block.columns):
        rows.insert(0, [column.title for column in block.columns])
    widths = [min(max(map(width, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(_pad, row, block.columns, widths)).rstrip()


def _pad(content: str, column: Column, room: int) -> str:
    padding = " " * (room - width(content))
    return padding + content if column.right else content + padding
