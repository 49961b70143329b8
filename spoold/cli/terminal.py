"""Drawing a sheet with rich."""

from collections.abc import Iterable

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from spoold.cli.sheet import Block, Grid, cell

_GAP = 2
_NARROWEST = 6


def show(blocks: Iterable[Block]) -> None:
    console = Console(highlight=False)
    for block in blocks:
        console.print(draw(block, console.width))


def draw(block: Block, width: int) -> RenderableType:
    if not isinstance(block, Grid):
        return Text(*cell(block))
    rows = [[Text(*cell(each)) for each in row] for row in block.rows]
    titled = any(column.title for column in block.columns)
    table = Table(box=None, pad_edge=False, show_header=titled, header_style="bold")
    for column, room in zip(block.columns, _widths(block, rows, width), strict=True):
        table.add_column(
            Text(column.title),
            justify="right" if column.right else "left",
            width=room,
            no_wrap=not block.wraps,
            overflow="fold" if block.wraps else "ellipsis",
        )
    for row in rows:
        table.add_row(*row)
    return table


def _widths(grid: Grid, rows: list[list[Text]], width: int) -> list[int]:
    """rich would cut an id or a time as readily as a name."""
    widths = [
        max([cell_len(column.title), *(row[index].cell_len for row in rows)])
        for index, column in enumerate(grid.columns)
    ]
    shares = {index: column.share for index, column in enumerate(grid.columns) if column.share}
    room = width - _GAP * (len(widths) - 1) - sum(widths) + sum(widths[index] for index in shares)
    # The modest first, so that what they leave goes to the others.
    for index in sorted(shares, key=lambda index: widths[index] / shares[index]):
        fair = room * shares[index] // sum(shares.values())
        widths[index] = min(widths[index], max(fair, _NARROWEST))
        room -= widths[index]
        del shares[index]
    return widths
