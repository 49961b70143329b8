"""Printing a sheet: as plain text in a pipe, and drawn by rich on a terminal."""

import io
import json
import sys
from collections.abc import Iterable
from itertools import repeat

from spoold.cli.views.sheet import Block, Cell, Column, Grid, pieces
from spoold.cli.views.widths import width
from spoold.protocol.documents import document
from spoold.reporting.text import printable

_WIDEST_PADDING = 40  # in a pipe nothing is cut, and one long name must not widen every row


def show(blocks: Iterable[Block]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack a name's characters
    if sys.stdout.isatty():
        from spoold.cli.views import terminal

        terminal.show(blocks)
        return
    for block in blocks:
        sys.stdout.write("\n".join([*_plain(block), ""]))
        if isinstance(block, Grid):  # the next may take a while to find
            sys.stdout.flush()


def show_json(reply: object) -> None:
    print(json.dumps(document(reply), indent=2))


def _plain(block: Block) -> Iterable[str]:
    if not isinstance(block, Grid):
        return ["".join(piece.text for piece in pieces(block)).rstrip()]
    titles = [column.title for column in block.columns]
    rows = [titles, *block.rows] if any(titles) else block.rows
    columns = map(_padded, zip(*rows, strict=True), block.columns)
    return map(str.rstrip, map("  ".join, zip(*columns, strict=True)))


def _padded(cells: Iterable[Cell | str], column: Column) -> Iterable[str]:
    """Return a column's texts at one width. Plain ASCII takes a short cut, for long listings."""
    texts = [each if isinstance(each, str) else each.text for each in cells]
    pad = str.rjust if column.right else str.ljust
    if (whole := "".join(texts)).isascii() and whole.isprintable():
        return map(pad, texts, repeat(min(max(map(len, texts)), _WIDEST_PADDING)))
    texts = [*map(printable, texts)]
    room = min(max(map(width, texts)), _WIDEST_PADDING)
    return [pad(each, room - width(each) + len(each)) for each in texts]
