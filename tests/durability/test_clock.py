"""Steps of the wall clock, as the daemon and its runners alone see it, through libfaketime."""

import time
from datetime import datetime

import pytest

from tests.rigs.clock import Clock
from tests.rigs.waiting import until

pytestmark = pytest.mark.rig

DAY = 86400


@pytest.fixture
def step(daemon):
    """Starts the daemon, and returns what sets its clock to so many seconds from the true time."""
    clock = Clock(daemon)
    daemon.start("slots = 4\nsettle = 0.01")
    return clock.step


def offset_at(moment):
    return round((datetime.fromisoformat(moment).timestamp() - time.time()) / DAY) * DAY


def test_a_step_forwards_cuts_no_timeout_and_no_delay_short(daemon, step):
    running = daemon.submit(daemon.traced("a", daemon.gate()), "--timeout=1h")
    delayed = daemon.submit("true", "--delay=1h")
    retried = daemon.submit("exit 1", "--retries=1", "--retry-delay=1h")
    until(lambda: "next attempt" in daemon.journal() and daemon.trace())
    step(DAY)
    daemon.wait(daemon.submit("true"))
    daemon.open()
    daemon.wait(running)
    shown = daemon.show(running)
    assert offset_at(shown["ended_at"]) == DAY, "the runner saw no step"
    assert shown["history"][0]["duration"] < 3600
    assert [daemon.show(task)["attempts"] for task in (delayed, retried)] == [0, 1]


def test_a_step_backwards_stretches_no_timeout_no_delay_and_no_settling(daemon, step):
    daemon.submit(daemon.gate(), "--timeout=1.5")
    daemon.submit("true", "--delay=1.5")
    daemon.submit("test $SPOOLD_ATTEMPT = 2", "--retries=1", "--retry-delay=1")
    step(-DAY)
    daemon.drop("a.sh", "true")
    until(lambda: daemon.counts()["succeeded"] == 3 and daemon.counts()["timed-out"] == 1)
    assert offset_at(daemon.show("a.sh")["ended_at"]) == -DAY


def test_a_short_delay_that_is_set_just_after_a_step_forwards_stays_short(daemon, step):
    step(DAY)
    daemon.submit("true", "--delay=0.5")
    daemon.until_count("succeeded", 1)


def test_a_long_delay_that_is_set_just_after_a_step_backwards_stays_long(daemon, step):
    step(-DAY)
    delayed = daemon.submit("true", "--delay=1h")
    daemon.wait(daemon.submit("true"))
    assert daemon.show(delayed)["state"] == "queued"


def test_a_time_of_day_follows_the_clock(daemon, step):
    soon = datetime.fromtimestamp(time.time() + 7200).strftime("%Y-%m-%d %H:%M")
    daemon.submit("true", "--at", soon)
    step(DAY)
    daemon.wait(daemon.submit("true"))
    daemon.until_count("succeeded", 2)
