"""Pausing a job, pauses that end by themselves, and `pause --wait`."""

import shlex

import pytest

from tests.rigs.clock import Clock
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def job(daemon, name="j"):
    return next(each for each in daemon.json("jobs") if each["name"] == name)


def pass_to(daemon, clock, moment):
    """Set the clock, and return once the job `tick` shows that the calendar has seen it."""
    ticks = daemon.trace().count("tick")
    clock.set(f"2030-01-{moment}+00:00")
    until(lambda: daemon.trace().count("tick") > ticks and not daemon.counts().get("running"))


def test_a_paused_job_has_no_runs_is_not_overdue_and_catches_nothing_up(daemon):
    clock = Clock(daemon, "UTC")
    clock.set("2030-01-01 00:30+00:00")
    daemon.start(f"""
        jobs.j = {{command = "true", schedule = "0 3 * * *", expect = "26h"}}
        jobs.tick = {{command = '{daemon.mark("tick")}', schedule = "@hourly"}}
    """)
    assert daemon.run("pause", "--job=j").stdout == "job j is paused\n"
    pass_to(daemon, clock, "05 12:00")
    assert [job(daemon)[key] for key in ("paused", "overdue", "next_at")] == [True, False, None]
    daemon.run("resume", "--job=j")
    pass_to(daemon, clock, "05 13:00")
    assert job(daemon)["next_at"].startswith("2030-01-06T03:00")
    clock.set("2030-01-05 11:00+00:00")  # which is before the resume
    assert not job(daemon)["paused"]

    daemon.run("pause", "--job=j", "--until=2030-01-09 03:00")
    daemon.restart()
    assert "paused until 2030-01-09 03:00" in daemon.run("jobs").stdout
    assert job(daemon)["paused_until"] == job(daemon)["next_at"]
    pass_to(daemon, clock, "09 02:00")
    assert job(daemon)["runs"] == [] and "overdue" not in daemon.journal()
    pass_to(daemon, clock, "09 03:00")
    until(lambda: [run["state"] for run in job(daemon)["runs"]] == ["succeeded"])
    assert not job(daemon)["paused"]


def test_a_pause_ends_the_trouble_of_an_overdue_job_until_it_runs_out(daemon):
    daemon.start("jobs.j.expect = 0.1")
    until(lambda: daemon.json("status")["troubles"])
    assert "stops no run" in daemon.run("pause", "--job=j").stderr
    until(lambda: not daemon.json("status")["troubles"])
    daemon.run("pause", "--job=j", "--for=0.2")
    until(lambda: daemon.json("status")["troubles"])


def test_a_queue_resumes_by_itself_across_a_restart(daemon):
    clock = Clock(daemon)
    daemon.start().run("pause", "--for=2h")
    task = daemon.submit("true")
    daemon.restart()
    (queue,) = daemon.json("status")["queues"]
    assert queue["paused"] and queue["paused_until"]
    assert daemon.show(task)["waiting_until"] == queue["paused_until"]
    clock.step(2 * 3600 + 1)
    daemon.wait(task)
    assert not daemon.json("status")["queues"][0]["paused"]


@pytest.mark.parametrize("what", ["q", "--job=j"])
def test_wait_returns_when_nothing_runs_there_and_fails_if_the_pause_ends_first(daemon, what):
    (lines := daemon.scratch / "night.tasks").write_text(daemon.gate())
    daemon.start(f"[queues.q]\n[jobs.j]\ncommand = '{lines}'\nqueue = 'q'")
    daemon.submit(daemon.gate("never"))
    daemon.run("submit", "--job=j")
    until(lambda: len(daemon.json("status")["running"]) == 2)
    assert "still runs" in daemon.run("pause", what, "--wait", "--for=0.2", status=1).stderr
    waiting = daemon.begin("pause", what, "--wait")
    assert waiting.stdout.readline().endswith(" is paused\n")
    daemon.restart()
    assert waiting.poll() is None
    daemon.open()
    assert waiting.wait() == 0 and len(daemon.json("status")["running"]) == 1


def test_a_task_may_drain_its_own_queue_and_hears_of_work_that_no_pause_stops(daemon):
    daemon.start("jobs.j = {command = 'true', schedule = '@yearly', weight = 0}")
    later = daemon.submit("true", "--name=later", "--weight=0", "--delay=1h")
    task = daemon.submit(f"{shlex.join(map(str, daemon.command))} pause --wait 2>&1")
    daemon.wait(task)
    assert "weight=0 can still start: j, later." in daemon.log(task)
    daemon.run("cancel", later)
    daemon.run("pause", "--job=j")
    assert "can still start: later." in daemon.run("pause", "--wait").stderr


def test_a_pause_that_makes_no_sense_is_refused_and_changes_nothing(daemon):
    daemon.start("jobs.backup.expect = '1h'")
    for arguments, status, message in [
        (["backup"], 1, "Put --job before"),
        (["--job=bakup"], 1, 'Did you mean "backup"?'),
        (["--until=2001-01-01"], 1, "has passed"),
        (["--for=0"], 2, "above 0"),
        (["--for=1h", "--until=03:00"], 2, "not both"),
        (["default", "--job=backup"], 2, "not both"),
    ]:
        assert message in daemon.run("pause", *arguments, status=status).stderr
    assert "paused" not in daemon.run("status").stdout + daemon.run("jobs").stdout


def test_a_task_that_drains_a_queue_lends_its_slot_to_what_that_queue_waits_for(daemon):
    daemon.start("slots = 1\n[queues.q]")
    spoold = shlex.join(map(str, daemon.command))
    drainer = daemon.submit(f"{daemon.gate()}; {spoold} pause q --wait")
    daemon.submit(
        daemon.traced("q", f"{spoold} submit --wait --queue default -- true"), "--queue=q"
    )
    daemon.until_marked("+q")
    daemon.open()
    daemon.wait(drainer)
    assert daemon.trace() == ["+q", "-q"]
