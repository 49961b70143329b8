"""The chart in characters. Each meaning has a shape of its own, and colour only adds to it."""

import heapq
import math
from collections.abc import Iterator
from itertools import groupby

from spoold.cli.views import sheet
from spoold.cli.views.chart import captions
from spoold.cli.views.chart.layout import Chart, Panel, Piece
from spoold.cli.views.sheet import Block, Cell, Column, Grid, Line
from spoold.cli.views.widths import width
from spoold.protocol.bars import Bar
from spoold.reporting import text

_MOST_ROWS = 32  # for a queue; beyond that, lanes share a row
_FEWEST_COLUMNS = 10
_TICK_ROOM = 10
_LONG = 2  # columns, from which a bar is drawn for itself
_LONGEST_LISTED, _FAILURES_LISTED = 3, 5

_FILLS = {
    "succeeded": Cell("█", "green"),
    "running": Cell("▒", "cyan"),
    "failed": Cell("X", "bold red"),
    "cancelled": Cell("/", "yellow"),
    "released": Cell("░", "dim"),
}
_END = "▌"  # of a bar that succeeded, to part it from the next
_LEVELS = "▁▂▃▄▅▆▇█"
_IDLE = Cell("·", "dim")
_RETRY = Cell(captions.RETRY, "bold yellow")
_BARRIER = Cell("│", "bold")

# One cell for each column. A text of several columns is followed by empty ones.
Row = list[Cell]


def draw(chart: Chart, room: int) -> Iterator[Block]:
    if chart.title:
        yield Cell(captions.title(chart, room), "bold")
    yield captions.summary(chart)
    if chart.bars:
        margin = 1 + max(len(name) for panel in chart.panels for name in _row_names(panel))
        columns = max(room - margin, _FEWEST_COLUMNS)
        for panel in chart.panels:
            yield ""
            yield [Cell(panel.queue, "bold"), Cell(f": {captions.usage(panel)}")]
            yield from _panel(chart, panel, margin, columns)
        yield ""
        yield _legend(chart)
        yield from _notable(chart)
    yield from (Cell(remark, "dim") for remark in captions.remarks(chart))


def _lanes_per_row(panel: Panel) -> int:
    """Return how many lanes share a row."""
    return math.ceil(panel.lanes / _MOST_ROWS)


def _row_lanes(panel: Panel) -> list[range]:
    lanes, per_row = range(panel.lanes), _lanes_per_row(panel)
    return [lanes[first : first + per_row] for first in lanes[::per_row]]


def _row_names(panel: Panel) -> list[str]:
    return [f"{r.start + 1}-{r.stop}" if len(r) > 1 else f"{r.stop}" for r in _row_lanes(panel)]


def _panel(chart: Chart, panel: Panel, margin: int, columns: int) -> Iterator[Line]:
    rows = _rows(chart, panel, columns)
    if panel.stages:
        yield _join(" " * margin, _add_stages(chart, panel, rows))
    for name, row in zip(_row_names(panel), rows, strict=True):
        yield _join(f"{name} ".rjust(margin), row)
    rule, numbers = [Cell("─", "dim")] * columns, [Cell(" ")] * columns
    for across, words in captions.ticks(chart, columns // _TICK_ROOM):
        column = _column(across, columns)
        rule[column] = Cell("┬", "dim")
        if column + len(words) <= columns:
            _write(numbers, column, Cell(words, "dim"))
    yield _join(" " * margin, rule)
    yield _join(" " * margin, numbers)


def _rows(chart: Chart, panel: Panel, columns: int) -> list[Row]:
    long: list[tuple[Piece, int, int]] = []
    short: list[Piece] = []
    for piece in panel.pieces:
        left, right = (round(chart.across(t) * columns) for t in (piece.bar.start, piece.bar.end))
        if _lanes_per_row(panel) == 1 and right - left >= _LONG:
            long.append((piece, left, right))
        else:
            short.append(piece)
    short_only = panel._replace(pieces=short)
    rows = _levels(chart, short_only, columns)
    for (bar, lanes), left, right in long:
        for lane in lanes:
            rows[lane][left:right] = _bar(bar, right - left)
    _add_marks(chart, short_only, rows)
    return rows


def _levels(chart: Chart, panel: Panel, columns: int) -> list[Row]:
    """Work out how full each cell is, which is all that many short attempts can show."""
    groups, per_row = _row_lanes(panel), _lanes_per_row(panel)
    shares = [[0.0] * columns for _ in groups]
    for bar, lanes in panel.pieces:
        left, right = chart.across(bar.start) * columns, chart.across(bar.end) * columns
        left = min(left, columns - 1e-6)
        right = max(right, left + 1e-7)  # even an instant leaves a trace
        for index in range(lanes.start // per_row, lanes[-1] // per_row + 1):
            group, row = groups[index], shares[index]
            height = (min(lanes.stop, group.stop) - max(lanes.start, group.start)) / len(group)
            for column in range(int(left), math.ceil(right)):
                row[column] += height * (min(right, column + 1) - max(left, column))
    return [[*map(_level, row)] for row in shares]


def _level(share: float) -> Cell:
    if not share:
        return _IDLE
    return Cell(_LEVELS[max(round(share * len(_LEVELS)), 1) - 1], _FILLS["succeeded"].style)


def _add_marks(chart: Chart, panel: Panel, rows: list[Row]) -> None:
    """Mark the attempts that must show however short they are. A failure outranks the rest."""
    columns, per_row = len(rows[0]), _lanes_per_row(panel)
    marks: dict[tuple[int, int], Cell] = {}
    for bar, lanes in panel.pieces:
        start, end, kind = chart.across(bar.start), chart.across(bar.end), captions.kind(bar)
        for index in range(lanes.start // per_row, lanes[-1] // per_row + 1):
            if kind == "failed":
                marks[index, _column(end, columns)] = _FILLS[kind]
            elif kind != "succeeded":
                marks.setdefault((index, _column(end, columns)), _FILLS[kind])
            elif bar.number > 1:
                marks.setdefault((index, _column(start, columns)), _RETRY)
    for (index, column), mark in marks.items():
        rows[index][column] = mark


def _bar(bar: Bar, length: int) -> Row:
    """Draw one bar. Its label keeps clear of its first and last cells, where a mark may land."""
    kind = captions.kind(bar)
    fill = _FILLS[kind]
    cells = [fill] * length
    if kind == "succeeded":
        cells[-1] = fill._replace(text=_END)
    if label := captions.label(bar, length - 5):
        _write(cells, 1, Cell(f" {label} ", f"{fill.style} reverse"))
    if bar.number > 1:
        cells[0] = _RETRY
    return cells


def _add_stages(chart: Chart, panel: Panel, rows: list[Row]) -> Row:
    """Draw each stage's barrier in the slots that stood idle, and return the line of names."""
    columns = len(rows[0])
    names = [Cell(" ")] * columns
    found = {max(round(chart.across(s.start) * columns) - 1, 0): s for s in panel.stages}
    starts = dict(sorted(found.items()))
    for column, limit in zip(starts, [*starts, columns][1:], strict=True):
        label = captions.stage_label(panel, starts[column], limit - column - 1)
        _write(names, column, _BARRIER._replace(text=_BARRIER.text + label))
        for row in rows if column else ():
            if row[column] == _IDLE:
                row[column] = _BARRIER
    return names


def _column(across: float, columns: int) -> int:
    return min(int(across * columns), columns - 1)


def _write(row: Row, column: int, words: Cell) -> None:
    length = width(words.text)
    row[column : column + length] = [words, *[words._replace(text="")] * (length - 1)]


def _join(name: str, row: Row) -> Line:
    runs = groupby(row, key=lambda cell: cell.style)
    return [Cell(name, "dim"), *(Cell("".join(c.text for c in run), style) for style, run in runs)]


def _legend(chart: Chart) -> Line:
    kinds = {captions.kind(bar) for bar in chart.bars}
    entries = [(fill, kind) for kind, fill in _FILLS.items() if kind in kinds]
    entries += [(_FILLS["succeeded"]._replace(text="▁▄▆"), "partly busy"), (_IDLE, "idle")]
    if any(bar.number > 1 for bar in chart.bars):
        entries.append((_RETRY, "retry"))
    if any(bar.weight > 1 for bar in chart.bars):
        entries.append((Cell("xN", "bold"), "weight"))
    return [cell for symbol, meaning in entries for cell in (symbol, Cell(f" {meaning}  ", "dim"))]


def _notable(chart: Chart) -> Iterator[Block]:
    failed = [bar for bar in chart.bars if captions.kind(bar) == "failed"]
    longest = heapq.nlargest(_LONGEST_LISTED, chart.bars, key=lambda bar: bar.end - bar.start)
    for title, bars in (("LONGEST", longest), ("LAST FAILURES", failed[-_FAILURES_LISTED:])):
        if bars:
            columns = [Column("ID", right=True), Column(title, share=1, cuts_middle=True)]
            columns += [Column("STATE"), *(Column(t, right=True) for t in ("TRY", "SLOT", "TOOK"))]
            yield ""
            yield Grid(columns, [*map(_facts, bars)])


def _facts(bar: Bar) -> list[Cell | str]:
    numbers = [str(bar.number), str(bar.slot or "-"), text.duration(bar.end - bar.start)]
    return [str(bar.id), bar.name, sheet.state(bar.state), *numbers]
