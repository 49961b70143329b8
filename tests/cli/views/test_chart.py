"""The layout and the two drawings, from plain values."""

import json
import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.cli.views.chart import captions, characters, layout, picture
from spoold.cli.views.sheet import Grid, pieces
from spoold.cli.views.widths import width
from spoold.protocol.bars import MAX_BARS, MAX_NAME, Bar, TimelineReport
from spoold.system import channel

EPOCH = 1_900_000_000.0
SVG = "{http://www.w3.org/2000/svg}"


def bar(slot, start, end, name="job", **fields):
    plain = Bar(1, name, "default", None, None, 1, slot, 1, "succeeded", EPOCH + start, EPOCH + end)
    return plain._replace(**fields)


def record(bars, slots=4):
    return TimelineReport(None, bars, {"default": slots}, cut=False)


def chart(bars, slots=4):
    return layout.arrange(record(bars, slots), 0)


def drawn(chart, room=42):
    blocks = [each for each in characters.draw(chart, room) if not isinstance(each, Grid)]
    return ["".join(piece.text for piece in pieces(block)).rstrip() for block in blocks]


def test_stragglers_idle_slots_and_barriers_show_without_colour():
    first = [bar(1, 0, 20, "slow", batch=1, stage=1), bar(2, 0, 0.5, id=2, batch=1, stage=1)]
    second = [bar(1, 20, 40, "next", batch=1, stage=2)]
    assert drawn(chart(first + second, slots=3))[2:9] == [
        "default: 3 slots, 34% busy",
        "  │stage 1: 2 tasks  │stage 2: 1 task",
        "1 █ slow ████████████▌█ next ████████████▌",
        "2 ▄··················│····················",
        "3 ···················│····················",
        "  ┬─────────┬─────────┬─────────┬────────┬",
        "  0         10s       20s       30s",
    ]


def test_failures_retries_and_weights_show_without_colour():
    bars = [
        bar(1, 0, 12, "bad", state="timed-out"),
        bar(1, 20, 32, "bad", number=2),
        bar(2, 0, 20, "big", weight=2),
        bar(2, 25, 25.001, state="failed"),
        bar(2, 30, 30.001, number=3),
        bar(3, 25, 29, state="cancelled"),
        bar(3, 30, 40, "now", state="running"),
    ]
    assert drawn(chart(bars, slots=3))[3:6] == [
        "1 X bad XXXXXX········↻ bad █████▌········",
        "2 █ big x2 ██████████▌·····X····↻·········",
        "3 █ big x2 ██████████▌·····////·▒ now ▒▒▒▒",
    ]


def test_a_heavy_bar_fills_the_free_lanes_around_a_light_one():
    [panel] = chart([bar(2, 0, 9), bar(1, 1, 5, weight=3)]).panels
    assert [list(piece.lanes) for piece in panel.pieces] == [[1], [0], [2, 3]]


def test_slots_that_were_never_used_are_counted_and_not_drawn():
    assert drawn(chart([bar(1, 0, 1)], slots=500))[2].endswith("slots above 1 stayed idle")


any_bars = st.lists(
    st.builds(
        lambda slot, start, length, **fields: bar(slot, start, start + length, **fields),
        slot=st.integers(0, 12),
        start=st.floats(0, 100),
        length=st.one_of(st.floats(0, 100), st.floats(0, 1e7)),
        name=st.text(st.characters(codec="utf-8"), min_size=1, max_size=MAX_NAME),
        weight=st.integers(0, 5),
        number=st.integers(1, 2),
        batch=st.integers(1, 2),
        stage=st.integers(1, 3),
        state=st.sampled_from(["succeeded", "failed", "running", "cancelled", "interrupted"]),
    ),
    min_size=1,
    max_size=12,
)


@given(any_bars)
def test_each_bar_has_as_many_lanes_as_its_weight_and_shares_none(bars):
    [panel] = chart(bars).panels
    assert sum(len(piece.lanes) for piece in panel.pieces) == sum(max(b.weight, 1) for b in bars)
    for one, other in combinations(panel.pieces, 2):
        if one.bar.start < other.bar.end and other.bar.start < one.bar.end:
            assert not set(one.lanes) & set(other.lanes)


@given(any_bars, st.integers(20, 200))
def test_any_chart_can_be_drawn_with_rows_as_wide_as_the_terminal(bars, room):
    whole = chart(bars)
    rows = [line for line in drawn(whole, room) if re.match(r" *[0-9-]+ [▁-▒X/↻·│]", line)]
    assert {width(row) for row in rows} == {room}
    tips = [tip.text for tip in ElementTree.fromstring(picture.draw(whole)).iter(f"{SVG}title")]
    assert len(tips) == 1 + len(whole.panels[0].pieces)
    assert all(tip.isprintable() for tip in tips)


def test_500_slots_and_20000_bars_fit_a_screen_and_hide_no_failure_or_straggler():
    bars = [bar(1 + n % 500, n // 500, n // 500 + 1) for n in range(MAX_BARS)]
    bars[7777] = bars[7777]._replace(state="failed")
    bars[-1] = bars[-1]._replace(end=EPOCH + 80)
    whole = chart(bars, slots=500)
    rows = drawn(whole, 80)[3:35]
    assert rows[0] == "   1-16 " + "█" * 36 + "·" * 36
    assert rows[-1] == "497-500 " + "█" * 36 + "▂" * 36
    assert [row.split()[0] for row in rows if "X" in row] == ["273-288"]
    svg = ElementTree.fromstring(picture.draw(whole))
    assert int(svg.get("height")) < 1000
    assert len(svg.findall(f"{SVG}rect/{SVG}title")) == MAX_BARS


def test_the_largest_answer_fits_in_a_frame():
    worst = bar(10**4, 0.1234567, 0.7654321, "😀" * MAX_NAME, id=10**9, queue="q" * 63)
    worst = worst._replace(batch=10**9, stage=10**6, weight=10**4, state="interrupted")
    assert len(json.dumps(worst)) * MAX_BARS < channel.MAX_HEAD


@pytest.mark.parametrize(
    ("spans", "shown"),
    [
        ([(0, 5), (3600, 3605), (3610, 3611)], 2),
        ([(0, 5), (50, 55)], 2),
        ([(0, 5), (600, 4000)], 2),
        ([(0, 5000), (10, 11), (4000, 4001)], 3),
        ([(0, 5), (100, 200_000)], 1),
    ],
)
def test_the_latest_spell_reaches_back_to_a_long_break(spans, shown):
    spell = layout.of_latest_spell(record([bar(1, *span) for span in spans]))
    assert len(spell.bars) == shown and spell.length <= 86400
    assert spell.has_earlier == (shown < len(spans))


def test_a_long_chart_is_marked_with_round_times_of_day():
    marks = [words for _, words in captions.ticks(chart([bar(1, 7, 3007)]), most=5)]
    assert len(marks) == 5 and all(words[2] == ":" and words[4] == "0" for words in marks)
