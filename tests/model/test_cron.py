"""Cron's expressions, and Debian cron's rules for a clock that is changed."""

import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.model import cron

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"  # in 2030 it changes on 31 March and 27 October
LORD_HOWE = "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0"  # by half an hour
SANTIAGO = "<-04>4<-03>,M9.1.6/24,M4.1.6/24"  # at midnight


@pytest.fixture
def zone(monkeypatch):
    def enter(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    enter(BERLIN)
    yield enter
    monkeypatch.undo()
    time.tzset()


def at(moment):
    return datetime.fromisoformat(f"2030-{moment}").timestamp()


@pytest.mark.parametrize(
    ("expression", "start", "due"),
    [
        ("@daily", "01-01 00:00", "01-02 00:00+0100, 01-03 00:00+0100"),
        ("@WEEKLY", "01-01 00:00", "01-06 00:00+0100"),
        (" 0\t9  * jan Mon-Fri ", "01-04 09:00", "01-07 09:00+0100"),
        ("0 0 * * 7", "01-01 00:00", "01-06 00:00+0100"),
        ("0 0 31 * *", "01-31 00:00", "03-31 00:00+0100"),
        # With both kinds of day, either will do, unless one begins with a star.
        ("0 0 2 * fri", "01-01 00:00", "01-02 00:00+0100, 01-04 00:00+0100"),
        ("0 0 */2 * fri", "01-01 00:00", "01-11 00:00+0100, 01-25 00:00+0100"),
        # The hour that is left out: a fixed time runs at its end, once, and a wildcard does not.
        ("15,30 2 * * *", "03-31 01:00", "03-31 03:00+0200, 04-01 02:15+0200"),
        ("30 * * * *", "03-31 01:00", "03-31 01:30+0100, 03-31 03:30+0200"),
        ("*/30 2 * * *", "03-31 01:00", "04-01 02:00+0200"),
        # The hour that comes twice: a fixed time runs once, and a wildcard keeps its pace.
        ("30 2 * * *", "10-27 01:00", "10-27 02:30+0200, 10-28 02:30+0100"),
        ("30 2 * * *", "10-27 02:10+01:00", "10-28 02:30+0100"),
        ("@hourly", "10-27 01:30", "10-27 02:00+0200, 10-27 02:00+0100, 10-27 03:00+0100"),
    ],
)
def test_a_schedule_is_due_when_debians_cron_would_run_it(zone, expression, start, due):
    moment, found = at(start), []
    for _ in due.split(", "):
        moment = cron.parse(expression).after(moment)
        found.append(time.strftime("%m-%d %H:%M%z", time.localtime(moment)))
    assert ", ".join(found) == due


def as_cron_does(is_wildcard, minutes, hours, start):
    """Wake each minute, and run what the clock shows or, for a fixed time, has newly passed."""
    due, latest = [], None
    for moment in range(start, start + 86400, 60):
        local = (moment + time.localtime(moment).tm_gmtoff) // 60
        passed = [local] if is_wildcard or latest is None else range(latest + 1, local + 1)
        if any(each % 60 in minutes and each // 60 % 24 in hours for each in passed):
            due.append(moment)
        latest = max(local, latest or 0)
    return due


@given(
    change=st.sampled_from(
        [
            (BERLIN, "03-30"),
            (BERLIN, "10-26"),
            (LORD_HOWE, "04-06"),
            (LORD_HOWE, "10-05"),
            (SANTIAGO, "04-06"),
            (SANTIAGO, "09-07"),
        ]
    ),
    minutes=st.none() | st.sets(st.sampled_from([0, 10, 29, 30, 45, 59]), min_size=1),
    hours=st.none() | st.sets(st.sampled_from([23, 0, 1, 2, 3]), min_size=1),
)
def test_around_any_change_it_agrees_with_a_cron_that_wakes_each_minute(
    zone, change, minutes, hours
):
    zone(change[0])
    start = int(at(f"{change[1]} 12:00"))
    fields = [",".join(map(str, minutes or ["*/20"])), ",".join(map(str, hours or "*"))]
    schedule = cron.parse(" ".join([*fields, "* * *"]))
    expected = as_cron_does(
        not (minutes and hours), minutes or {0, 20, 40}, hours or range(24), start
    )
    found, moment = [], start - 1
    while (moment := schedule.after(moment)) < start + 86400:
        found.append(moment)
    assert found == expected


@pytest.mark.parametrize(
    ("expression", "now", "due"),
    [
        ("30 2 * * *", "01-10 01:00", "01-11 02:30"),
        ("30 2 * * *", "01-09 01:00", "01-09 02:30"),  # more than three hours is a correction
        ("*/10 * * * *", "01-10 01:05", "01-10 01:10"),
        ("*/10 * * * *", "01-10 02:29:50", "01-10 02:40"),
    ],
)
def test_a_clock_that_is_set_back_repeats_only_what_cron_would(zone, expression, now, due):
    assert cron.parse(expression).next_due(served=at("01-10 02:30"), now=at(now)) == at(due)
