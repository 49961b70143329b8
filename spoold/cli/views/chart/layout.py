"""Where each attempt lies on the chart, in seconds and in lanes. A lane is one slot."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, filterfalse, islice, pairwise
from typing import NamedTuple

from spoold.protocol.bars import Bar, TimelineReport

_SHORTEST = 0.001
_SHORTEST_BREAK, _LONGEST_SPELL = 60.0, 86400.0
_UNUSED_LANES = 8  # more than these are only counted


class Piece(NamedTuple):
    """A bar in lanes that lie side by side. A heavy one may come in several pieces."""

    bar: Bar
    lanes: range


class StageSpan(NamedTuple):
    start: float
    number: int
    batch: int
    tasks: set[int]


class Panel(NamedTuple):
    queue: str
    slots: int
    lanes: int  # to be drawn
    pieces: list[Piece]
    stages: list[StageSpan]
    busy: float  # the share of the slots' time that the bars fill


class Chart(NamedTuple):
    """All that is drawn: a span of time, and a panel for each queue that ran anything in it."""

    title: str | None
    start: float
    length: float
    bars: list[Bar]
    panels: list[Panel]
    cut: bool
    has_earlier: bool = False

    def across(self, moment: float) -> float:
        """Return where a moment lies, from 0 at the left edge to 1 at the right."""
        return min(max((moment - self.start) / self.length, 0), 1)


def of_latest_spell(record: TimelineReport) -> Chart:
    """Chart the work since the last break that is longer than that work, and than a minute."""
    bars = sorted(record.bars, key=lambda bar: -bar.end)
    if not bars:
        return arrange(record, 0)
    start = end = bars[0].end
    for bar in bars:
        if start - bar.end > max(end - start, _SHORTEST_BREAK):
            break
        start = min(start, bar.start)
    chart = arrange(record, max(start, end - _LONGEST_SPELL))
    has_earlier = chart.start > min(bar.start for bar in bars)
    return chart._replace(has_earlier=has_earlier, cut=chart.cut and not has_earlier)


def arrange(record: TimelineReport, since: float) -> Chart:
    bars = [bar for bar in record.bars if bar.end >= since]
    bars.sort(key=lambda bar: (bar.start, bar.end))
    if not bars:
        return Chart(record.title, since, _SHORTEST, [], [], record.cut)
    start = max(bars[0].start, since)
    length = max(max(bar.end for bar in bars) - start, _SHORTEST)
    by_queue = defaultdict(list)
    for bar in bars:
        by_queue[bar.queue].append(bar)
    panels = [
        _panel(by_queue[queue], record.slots.get(queue, 0), start, length)
        for queue in dict.fromkeys([*record.slots, *by_queue])
        if queue in by_queue
    ]
    return Chart(record.title, start, length, bars, panels, record.cut)


def _panel(bars: list[Bar], slots: int, start: float, length: float) -> Panel:
    pieces = list(_place(bars))
    used = max(piece.lanes.stop for piece in pieces)
    slots = slots or used  # the queue has left the config
    lanes = slots if used < slots <= used + _UNUSED_LANES else used
    work = sum((bar.end - max(bar.start, start)) * len(where) for bar, where in pieces)
    busy = work / length / max(slots, used)
    return Panel(bars[0].queue, slots, lanes, pieces, _stages(bars, start), busy)


def _place(bars: list[Bar]) -> Iterator[Piece]:
    """Give each bar its slot's lane if that is free, and the lowest free ones for the rest."""
    taken: set[int] = set()
    endings: list[tuple[float, list[int]]] = []
    for bar in bars:
        while endings and endings[0][0] <= bar.start:
            taken.difference_update(heapq.heappop(endings)[1])
        own = [bar.slot - 1] if bar.slot and bar.slot - 1 not in taken else []
        taken.update(own)
        free = filterfalse(taken.__contains__, count())
        lanes = sorted([*own, *islice(free, max(bar.weight, 1) - len(own))])
        taken.update(lanes)
        heapq.heappush(endings, (bar.end, lanes))
        first = lanes[0]
        for lane, following in pairwise([*lanes, -1]):
            if following != lane + 1:
                yield Piece(bar, range(first, lane + 1))
                first = following


def _stages(bars: list[Bar], start: float) -> list[StageSpan]:
    """Find where each stage begins, for batches that have come past their first."""
    staged = {bar.batch for bar in bars if bar.stage and bar.stage > 1}
    found: dict[tuple[int, int], StageSpan] = {}
    for bar in bars:
        if bar.batch in staged and bar.batch and bar.stage:
            stage = StageSpan(max(bar.start, start), bar.stage, bar.batch, set())
            found.setdefault((bar.batch, bar.stage), stage).tasks.add(bar.id)
    return list(found.values())
