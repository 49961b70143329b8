"""The chart as SVG. It has no background, and its colours stand out from white and from black."""

import math
from xml.etree.ElementTree import Element, SubElement, tostring

from spoold.cli.views.chart import captions
from spoold.cli.views.chart.layout import Chart, Panel, Piece
from spoold.cli.views.widths import width
from spoold.reporting import text

_WIDTH, _LEFT, _RIGHT = 880, 48, 24
_PLOT = _WIDTH - _LEFT - _RIGHT
_LANE, _TALLEST_PANEL = 26, 750
_FONT, _LETTER, _LINE = 12, 7.3, 20  # a monospace letter is 0.6 of the font's size
_THINNEST_BAR, _LEAST_FAILURE = 1.5, 4
_TICKS = 10

_INK, _IDLE, _RETRY = "#747d88", "#80899426", "#d9730d"
_FILLS = {
    "succeeded": "#2b8458",
    "running": "#2f74d0",
    "failed": "url(#failed)",  # striped, for those who cannot tell red from green
    "cancelled": "#96730f",
    "released": "#6b7280",
}


def draw(chart: Chart) -> bytes:
    svg = _add(None, "svg", xmlns="http://www.w3.org/2000/svg", role="img", fill=_INK)
    _set(svg, font_family="ui-monospace, Menlo, Consolas, monospace", font_size=_FONT)
    title = captions.title(chart, int(_PLOT / _LETTER))
    _add(svg, "title").text = f"{title}: slots against time"
    _define_stripes(svg)
    _say(svg, _LEFT, _LINE, title, font_weight="bold")
    _say(svg, _LEFT, 2 * _LINE, captions.summary(chart))
    y: float = 2 * _LINE
    for panel in chart.panels:
        y = _panel(svg, chart, panel, y + 1.5 * _LINE)
    if chart.bars:
        y += 1.5 * _LINE
        _legend(svg, chart, y)
    for remark in captions.remarks(chart):
        y += _LINE
        _say(svg, _LEFT, y, remark)
    height = round(y + _LINE)
    _set(svg, width=_WIDTH, height=height, viewBox=f"0 0 {_WIDTH} {height}")
    return tostring(svg, encoding="unicode").encode()


def _panel(svg: Element, chart: Chart, panel: Panel, y: float) -> float:
    """Draw one queue's panel, and return the height at which it ends."""
    _say(svg, _LEFT, y, f"queue {panel.queue}: {captions.usage(panel)}")
    top = y + _LINE * (1.5 if panel.stages else 0.5)
    lane = min(_LANE, _TALLEST_PANEL / panel.lanes)
    bottom = top + lane * panel.lanes
    numbered = 1 if lane >= _FONT else 5 * 10 ** math.ceil(math.log10(_FONT / lane / 5))
    if _gap(lane):
        for index in range(panel.lanes):
            _box(svg, _LEFT, top + index * lane, _PLOT, lane - _gap(lane), _IDLE)
    else:
        _box(svg, _LEFT, top, _PLOT, bottom - top, _IDLE)
    for slot in range(numbered, panel.lanes + 1, numbered):
        _say(svg, _LEFT - 8, top + (slot - 0.5) * lane + 3, str(slot), text_anchor="end")
    for across, words in captions.ticks(chart, _TICKS):
        x = _LEFT + _PLOT * across
        _add(svg, "line", x1=x, x2=x, y1=bottom, y2=bottom + 5, stroke=_INK)
        _say(svg, x, bottom + _LINE - 2, words, text_anchor="middle")
    # Thin bars overlap, and a failure must not be the one beneath.
    for piece in sorted(panel.pieces, key=lambda piece: piece.bar.state != "succeeded"):
        _piece(svg, chart, piece, top, lane)
    _stages(svg, chart, panel, top, bottom)
    return bottom + _LINE


def _gap(lane: float) -> float:
    return 3 if lane >= _LINE else 1 if lane >= 5 else 0


def _piece(svg: Element, chart: Chart, piece: Piece, top: float, lane: float) -> None:
    bar, lanes = piece
    x = _x(chart, bar.start)
    least = _LEAST_FAILURE if captions.kind(bar) == "failed" else 0
    length = max(_x(chart, bar.end) - x - 1, _THINNEST_BAR, least)
    y, height = top + lanes.start * lane, max(len(lanes) * lane - _gap(lane), least)
    took = text.duration(bar.end - bar.start)
    box = _box(svg, x, y, length, height, _FILLS[captions.kind(bar)])
    facts = f"attempt {bar.number}, weight {bar.weight}, {bar.state}, {took}"
    _add(box, "title").text = text.printable(f"task {bar.id} ({bar.name}): {facts}")
    indent = 5.0
    if bar.number > 1:
        _retry(svg, x, y, min(height, _FONT))
        indent = _FONT
    room = int((length - indent - 3) / _LETTER)
    if height > _FONT and (label := captions.label(bar, room)):
        if width(label) + len(took) + 3 <= room:
            label += f" ({took})"
        _say(svg, x + indent, y + height / 2 + 4, label, fill="#fff", pointer_events="none")


def _stages(svg: Element, chart: Chart, panel: Panel, top: float, bottom: float) -> None:
    starts = {round(_x(chart, stage.start)): stage for stage in panel.stages}
    for x, limit in zip(starts, [*starts, _WIDTH][1:], strict=True):
        line = _add(svg, "line", x1=x - 1, x2=x - 1, y1=top - _LINE, y2=bottom, stroke=_INK)
        _set(line, stroke_width=1.5, stroke_dasharray="4 3")
        if label := captions.stage_label(panel, starts[x], int((limit - x) / _LETTER) - 1):
            _say(svg, x + 5, top - 7, label, font_weight="bold")


def _legend(svg: Element, chart: Chart, y: float) -> None:
    kinds = {captions.kind(bar) for bar in chart.bars}
    fills = {kind: fill for kind, fill in _FILLS.items() if kind in kinds} | {"idle": _IDLE}
    x: float = _LEFT
    for meaning, fill in fills.items():
        _box(svg, x, y - 10, _FONT, _FONT, fill)
        _say(svg, x + 18, y, meaning)
        x += 36 + len(meaning) * _LETTER
    if any(bar.number > 1 for bar in chart.bars):
        _retry(svg, x, y - 10, _FONT)
        _say(svg, x + 18, y, "retry")


def _define_stripes(svg: Element) -> None:
    stripes = _add(_add(svg, "defs"), "pattern", id="failed", width=8, height=8)
    _set(stripes, patternUnits="userSpaceOnUse", patternTransform="rotate(45)")
    _box(stripes, 0, 0, 8, 8, "#d93a3a")
    _box(stripes, 0, 0, 3, 8, "#a81f26")


def _retry(svg: Element, x: float, y: float, size: float) -> None:
    _add(svg, "path", d=f"M{x:.1f} {y:.1f}h{size:.1f}l-{size:.1f} {size:.1f}z", fill=_RETRY)


def _x(chart: Chart, moment: float) -> float:
    return _LEFT + _PLOT * chart.across(moment)


def _box(parent: Element, x: float, y: float, length: float, height: float, fill: str) -> Element:
    return _add(parent, "rect", x=x, y=y, width=length, height=height, fill=fill)


def _say(svg: Element, x: float, y: float, words: str, **style: str) -> None:
    _add(svg, "text", x=x, y=y, **style).text = text.printable(words)


def _add(parent: Element | None, tag: str, **attributes: str | float) -> Element:
    element = Element(tag) if parent is None else SubElement(parent, tag)
    element.tail = "\n"
    _set(element, **attributes)
    return element


def _set(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        spelt = value if isinstance(value, str) else f"{round(value, 2):g}"
        element.set(name.replace("_", "-"), spelt)
