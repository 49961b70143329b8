"""The words and numbers on a chart, however it is drawn."""

import math
import time
from collections.abc import Iterator

from spoold.cli.views.chart.layout import Chart, Panel, StageSpan
from spoold.cli.views.widths import shorten, width
from spoold.model.task import FAILURES
from spoold.protocol.bars import MAX_BARS, Bar
from spoold.reporting import text

RETRY = "↻"
_SHORTEST_NAME = 5
_STEPS = [
    *(step / 1000 for step in (1, 2, 5, 10, 20, 50, 100, 200, 500)),
    *(unit * step for unit in (1, 60) for step in (1, 2, 5, 10, 15, 30)),
    *(3600 * step for step in (1, 2, 3, 6, 12)),
]
_DAY = 86400
_BY_THE_CLOCK = 60  # from this step up, people look for a time of day


def title(chart: Chart, room: int) -> str:
    return shorten(text.printable(chart.title or "All tasks"), room)


def summary(chart: Chart) -> str:
    if not chart.bars:
        return "Nothing has run."
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(chart.start))
    return f"{text.count(len(chart.bars), 'attempt')} in {text.duration(chart.length)} from {began}"


def usage(panel: Panel) -> str:
    unused = f"; slots above {panel.lanes:,} stayed idle" if panel.lanes < panel.slots else ""
    return f"{text.count(panel.slots, 'slot')}, {panel.busy:.0%} busy{unused}"


def remarks(chart: Chart) -> Iterator[str]:
    if chart.cut:
        yield f"A chart holds {MAX_BARS:,} attempts, so some are missing."
    if chart.has_earlier:
        yield "This is the latest spell of work. For more, give --since."


def kind(bar: Bar) -> str:
    """Return a bar's state, with all kinds of failure as one."""
    return "failed" if bar.state in FAILURES else bar.state


def label(bar: Bar, room: int) -> str:
    """Return as much of a bar's name and weight as can be read in so many columns."""
    marks = f" x{bar.weight}" if bar.weight > 1 else ""
    name = text.printable(bar.name)
    room -= len(marks)
    if room >= min(width(name), _SHORTEST_NAME):
        return shorten(name, room) + marks
    return marks.strip() if room >= -1 else ""


def stage_label(panel: Panel, stage: StageSpan, room: int) -> str:
    """Return the fullest name of a stage that fits."""
    name = whole = f"stage {stage.number}"
    if any(other.batch != stage.batch for other in panel.stages):
        whole += f" of batch {stage.batch}"
    choices = f"{whole}: {text.count(len(stage.tasks), 'task')}", whole, name, str(stage.number)
    return next((each for each in choices if len(each) <= room), "")


def ticks(chart: Chart, most: int) -> Iterator[tuple[float, str]]:
    """Yield round times, each with how far across the chart it is."""
    least = chart.length / max(most, 1)
    step = next((each for each in _STEPS if each >= least), math.ceil(least / _DAY) * _DAY)
    first = 0.0
    if step >= _BY_THE_CLOCK:
        first = -(chart.start + time.localtime(chart.start).tm_gmtoff) % min(step, _DAY)
    for index in range(int((chart.length - first) // step) + 1):
        offset = first + index * step
        if step < _BY_THE_CLOCK and not offset:
            words = "0"
        elif step < 1 <= chart.length:
            words = f"{round(offset, 3):g}s"
        elif step < _BY_THE_CLOCK:
            words = text.duration(offset)
        else:
            moment = time.localtime(round(chart.start + offset))
            is_a_day = step >= _DAY or not (moment.tm_hour or moment.tm_min)
            words = time.strftime("%m-%d" if is_a_day else "%H:%M", moment)
        yield offset / chart.length, words
