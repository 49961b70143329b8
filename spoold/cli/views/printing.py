"""Printing a sheet: as plain text in a pipe, and drawn by rich on a terminal."""

import io
import json
import sys
from collections.abc import Iterable, Iterator

from spoold.cli.views.sheet import Block, Column, Grid, cell, pieces
from spoold.cli.views.widths import width

_WIDEST_PADDING = 40  # in a pipe nothing is cut, and one long name must not widen every row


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
