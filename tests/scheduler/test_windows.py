"""Windows follow the wall clock, across midnight and both changes of daylight saving."""

import time
from datetime import datetime
from math import inf

import pytest

from spoold.model import window
from spoold.model.values import BadValue
from spoold.scheduler.explanation import explain
from tests.rigs.simulation import Simulation

# In 2030 this zone skips 02:00 to 03:00 on Sunday 31 March, and repeats it on Sunday 27 October.
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", BERLIN)
        time.tzset()
        yield
    time.tzset()


def at(text):
    return datetime.fromisoformat(f"2030-{text}").timestamp()


@pytest.mark.parametrize(
    ("hours", "submitted", "started"),
    [
        ("Mon-Fri 22:00-06:00", "01-14 12:00", "01-14 22:00"),
        ("Mon-Fri 22:00-06:00", "01-14 05:00", "01-14 22:00"),  # Sunday's night is not in it
        ("Mon-Fri 22:00-06:00", "01-19 05:59", "01-19 05:59"),  # Friday's night is
        ("Mon-Fri 22:00-06:00", "01-19 06:00", "01-21 22:00"),
        ("Fri-Mon", "01-15 00:00", "01-18 00:00"),
        (["sat, sunday 9:00 - 24:00", "Wed 01:00-02:00"], "01-15 12:00", "01-16 01:00"),
        ("03:30-05:00", "03-31 01:00+01:00", "03-31 03:30+02:00"),
        ("02:30-05:00", "03-31 01:00+01:00", "03-31 03:00+02:00"),
        ("02:00-03:00", "03-31 01:00+01:00", "04-01 02:00+02:00"),
        ("01:00-05:00", "03-31 05:00+02:00", "04-01 01:00+02:00"),
        ("03:00-05:00", "10-27 01:00+02:00", "10-27 03:00+01:00"),
        ("02:00-02:30", "10-27 02:45+02:00", "10-27 02:00+01:00"),
        ("01:00-05:00", "10-27 04:59+01:00", "10-27 04:59+01:00"),
    ],
)
def test_a_task_starts_at_the_first_moment_within_the_window(tmp_path, hours, submitted, started):
    sim = Simulation(tmp_path, f"window = {hours!r}", now=at(submitted))
    task = sim.submit()
    wait = explain(sim.scheduler, task)
    assert (wait.until or at(submitted)) == at(started)
    sim.pass_time(8 * 86400)
    assert sim.scheduler.task(task.id).started_at == at(started)


def test_pause_and_resume_do_not_touch_the_window(tmp_path):
    sim = Simulation(tmp_path, 'window = "01:00-05:00"', now=at("01-14 12:00"))
    task = sim.submit()
    for until in (inf, 0):
        sim.scheduler.queues.pause(["default"], until)
    assert sim.settle() == []
    assert explain(sim.scheduler, task).cause == "window"


@pytest.mark.parametrize(
    "text",
    ["22-6", "25:00-26:00", "10:00-10:00", "Mo 10:00-11:00", "Mon-Wed-Fri", "10:60-11:00", 5],
)
def test_a_window_that_is_unclear_is_refused(text):
    with pytest.raises(BadValue, match="a window such as"):
        window.parse(text)
