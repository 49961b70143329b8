"""Drawing a sheet with rich."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from spoold.cli.views.sheet import Block, Cell, Column, Grid, cell, pieces
from spoold.cli.views.widths import shorten

_GAP = 2
_NARROWEST = 6
_READABLE = 16  # a column that would be cut to less than this drives out one with a drop_rank


def console() -> Console:
    return Console(highlight=False)


def show(blocks: Iterable[Block]) -> None:
    out = console()
    for block in blocks:
        out.print(draw(block, out.width))


def draw(block: Block, width: int, *, wraps: bool = True) -> RenderableType:
    if isinstance(block, Grid):
        return _table(block, width)
    line = Text.assemble(*pieces(block))
    if not wraps:
        line.truncate(width, overflow="ellipsis")
    return line


def _table(grid: Grid, width: int) -> Table:
    rows = [[cell(each) for each in row] for row in grid.rows]
    wanted = {
        index: max([cell_len(column.title), *(cell_len(row[index].text) for row in rows)])
        for index, column in enumerate(grid.columns)
        if not column.optional or any(row[index].text for row in rows)
    }
    widths = _fit(grid.columns, wanted, width)
    titled = any(column.title for column in grid.columns)
    table = Table(box=None, pad_edge=False, show_header=titled, header_style="bold")
    for index, room in widths.items():
        column = grid.columns[index]
        table.add_column(
            Text(column.title),
            justify="right" if column.right else "left",
            width=room,
            no_wrap=not grid.wraps,
            overflow="fold" if grid.wraps else "ellipsis",
        )
    for row in rows:
        table.add_row(*(_text(row[i], grid.columns[i], room) for i, room in widths.items()))
    return table


def _text(content: Cell, column: Column, room: int) -> Text:
    return Text(shorten(content.text, room) if column.cuts_middle else content.text, content.style)


def _fit(columns: Sequence[Column], wanted: dict[int, int], width: int) -> dict[int, int]:
    """Return the widths of the columns that stay, by their index."""
    widths = _divide(columns, wanted, width)
    cramped = any(widths[index] < min(wanted[index], _READABLE) for index in widths)
    overflows = sum(widths.values()) + _GAP * (len(widths) - 1) > width
    droppable = [index for index in widths if columns[index].drop_rank]
    if droppable and (cramped or overflows):
        first = max(droppable, key=lambda index: columns[index].drop_rank)
        return _fit(columns, {i: each for i, each in wanted.items() if i != first}, width)
    return widths


def _divide(columns: Sequence[Column], wanted: dict[int, int], width: int) -> dict[int, int]:
    """Share out the width among the columns, since rich would cut an id or a time like a name."""
    widths = dict(wanted)
    shares = {index: columns[index].share for index in widths if columns[index].share}
    room = width - _GAP * (len(widths) - 1) - sum(widths[i] for i in widths if i not in shares)
    # Those that want least come first, so that what they leave goes to the others.
    for index in sorted(shares, key=lambda index: widths[index] / shares[index]):
        fair = room * shares[index] // sum(shares.values())
        widths[index] = min(widths[index], max(fair, _NARROWEST))
        room -= widths[index]
        del shares[index]
    return widths
