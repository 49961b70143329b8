"""Each due time gives one run: under a clock that is changed, and through kills and power cuts."""

import os
import signal
import sqlite3
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest

from tests.rigs import processes
from tests.rigs.clock import Clock
from tests.rigs.tracer import Tracer
from tests.rigs.waiting import until

pytestmark = pytest.mark.rig

BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"  # in 2030 it changes on 31 March and 27 October


@pytest.fixture
def clock(daemon):
    return Clock(daemon, BERLIN)


def schedules(**jobs):
    """Each config has a job "tick", whose run shows that the daemon has seen a new time."""
    return "".join(
        f"jobs.{name} = {{command = 'true', schedule = '{schedule}'}}\n"
        for name, schedule in {**jobs, "tick": "* * * * *"}.items()
    )


def query(daemon, sql):
    """Read the state from outside, since a request would add steps, or hang on a halted daemon."""
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        return db.execute(sql).fetchall()


def begin(daemon, clock, moment, config):
    clock.set(moment)
    daemon.start(config)
    until(lambda: query(daemon, "SELECT * FROM schedules"))


def runs_at(daemon, clock, moment, action=lambda: None):
    """Set the clock, and return the jobs that this has run."""
    ((mark,),) = query(daemon, "SELECT coalesce(max(id), 0) FROM tasks")
    clock.set(moment)
    action()
    new = f"SELECT name, state FROM tasks WHERE id > {mark}"
    until(lambda: ("tick", "succeeded") in query(daemon, new))
    until(lambda: {state for _, state in query(daemon, new)} == {"succeeded"})
    return [name for name, _ in query(daemon, new) if name != "tick"]


def runs_once_set_back(daemon, clock, moment):
    """The same for an earlier time, from which the clock races on until the daemon has seen it."""
    ticks, began = query(daemon, "SELECT max(id) FROM tasks"), time.monotonic()

    def has_ticked():
        ahead = timedelta(minutes=int(time.monotonic() - began) // 2)
        clock.set((datetime.fromisoformat(moment) + ahead).isoformat())
        return query(daemon, "SELECT max(id) FROM tasks") > ticks

    return runs_at(daemon, clock, moment, lambda: until(has_ticked))


def test_both_changes_of_daylight_saving_give_a_fixed_time_one_run(daemon, clock):
    begin(daemon, clock, "2030-03-31 01:45+01:00", schedules(fixed="30 2 * * *", pace="30 * * * *"))
    assert runs_at(daemon, clock, "2030-03-31 03:00+02:00") == ["fixed"]
    assert runs_at(daemon, clock, "2030-03-31 03:30+02:00") == ["pace"]

    assert runs_at(daemon, clock, "2030-10-27 01:45+02:00") == ["fixed", "pace"]
    assert runs_at(daemon, clock, "2030-10-27 02:30+02:00") == ["fixed", "pace"]
    assert runs_at(daemon, clock, "2030-10-27 02:10+01:00", daemon.restart) == []
    assert runs_at(daemon, clock, "2030-10-27 02:30+01:00") == ["pace"]


def test_a_step_of_the_clock_neither_loses_nor_repeats_a_fixed_time(daemon, clock):
    begin(daemon, clock, "2030-01-10 02:00+01:00", schedules(fixed="30 2 * * *"))
    assert runs_at(daemon, clock, "2030-01-10 03:10+01:00") == ["fixed"]
    assert runs_once_set_back(daemon, clock, "2030-01-10 01:50+01:00") == []
    assert runs_at(daemon, clock, "2030-01-10 02:30+01:00") == []
    # A host without a battery boots in the past, and is then put right.
    assert runs_once_set_back(daemon, clock, "2001-01-01 00:00+01:00") == []
    assert runs_at(daemon, clock, "2030-01-10 04:00+01:00") == []
    assert runs_at(daemon, clock, "2030-01-11 02:30+01:00") == ["fixed"]


def test_a_week_of_downtime_gives_one_run(daemon, clock):
    config = schedules(daily="@daily", hourly="@hourly", yearly="@yearly")
    begin(daemon, clock, "2030-01-10 02:10+01:00", config)
    daemon.stop()
    assert runs_at(daemon, clock, "2030-01-17 12:10+01:00", daemon.start) == ["daily", "hourly"]
    assert runs_at(daemon, clock, "2030-01-17 12:20+01:00", daemon.restart) == []


def test_an_edited_schedule_counts_from_the_reload(daemon, clock):
    begin(daemon, clock, "2030-01-10 02:00+01:00", schedules(a="30 2 * * *", b="0 5 * * *"))
    assert runs_at(daemon, clock, "2030-01-10 02:30+01:00") == ["a"]
    daemon.reload(schedules(a="30 2,4 * * *", b="10 2 * * *", new="10 2 * * *"))
    assert runs_at(daemon, clock, "2030-01-10 02:40+01:00") == []
    assert runs_at(daemon, clock, "2030-01-10 05:00+01:00") == ["a"]
    assert runs_at(daemon, clock, "2030-01-11 02:10+01:00") == ["b", "new"]


def test_jobs_that_are_due_together_follow_their_after_and_a_bad_one_is_rejected(daemon, clock):
    config = f"""
        jobs.clean = {{command = '{daemon.mark("clean")}', schedule = '@daily', after = 'dump'}}
        jobs.dump = {{command = '{daemon.mark("dump")}', schedule = '@daily'}}
        jobs.gone = {{command = '/no/such.tasks', schedule = '@daily'}}
    """
    begin(daemon, clock, "2030-01-10 02:00+01:00", config)
    clock.set("2030-01-11 00:00+01:00")
    until(lambda: daemon.trace() == ["dump", "clean"])
    gone = daemon.show("gone")
    assert gone["state"] == "rejected" and "/no/such.tasks" in gone["reason"]


def test_a_task_that_has_caused_skips_for_a_day_raises_one_alert(daemon, clock):
    hook = f"on_failure = '{daemon.mark('$SPOOLD_STATE')}'"
    job = f"jobs.j = {{command = '{daemon.gate()}', schedule = '@hourly'}}"
    begin(daemon, clock, "2030-01-10 02:10+01:00", f"slots = 2\n{hook}\n{job}")
    for _ in range(2):
        daemon.submit(daemon.gate(), "--unique=key")
    for moment, state, number in [("10 03:00", "running", 2), ("10 04:00", "skipped", 2)]:
        clock.set(f"2030-01-{moment}+01:00")
        daemon.until_count(state, number)
    assert not daemon.trace()
    clock.set("2030-01-11 04:10+01:00")
    until(lambda: daemon.trace() == ["blocking"] * 2)
    daemon.open()
    until(lambda: daemon.journal().count("in order again") == 2)


def kill(daemon, _):
    daemon.restart(signal.SIGKILL)


def cut_power(daemon, disk):
    for pid in daemon.processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
    disk.cut_power()
    daemon.clean_up()
    disk.power_on()
    daemon.start()


@pytest.mark.root
@pytest.mark.parametrize("calamity", [kill, cut_power])
def test_a_due_time_has_one_run_wherever_firing_is_cut_off(daemon, clock, make_disk, calamity):
    (disk := make_disk()).hold(daemon.state)
    job = f"jobs.j = {{command = '{daemon.mark('$SPOOLD_TASK_ID')}', schedule = '@daily'}}"
    first = datetime(2030, 1, 1, 12, tzinfo=UTC)
    begin(daemon, clock, first.isoformat(), job)

    def is_over(day):
        ended = query(daemon, "SELECT count(*) FROM tasks WHERE ended_at")[0][0]
        return ended >= day and processes.stat(daemon.process.pid)[0] == "S"

    def fire(day, step=None):
        """Let a day pass, halt the daemon after a step, and return the steps that it has made."""
        query(daemon, "PRAGMA wal_checkpoint(RESTART)")
        calls = "pwrite64,fdatasync,sendto,sendmsg"
        with Tracer(daemon.process.pid, calls, halt=step) as tracer:
            clock.set((first + timedelta(days=day)).isoformat())
            daemon.configure(f"keep = '{100 + day}d'\n{job}")
            daemon.process.send_signal(signal.SIGHUP)  # a new config has it look at the clock now
            until(lambda: tracer.halted() or is_over(day))
            steps = tracer.steps()
        calamity(daemon, disk)
        until(lambda: is_over(day))
        return steps

    steps = fire(1)
    commits = [number for number, step in enumerate(steps) if step.call == "fdatasync"]
    assert len(commits) >= 3  # the run's acceptance, its start and its end
    steps = steps[: commits[-2] + 2]  # from there on it is a task like any other
    for day, step in enumerate(steps, 2):
        fire(day, step)
    runs = query(daemon, "SELECT id, (accepted_at - 43000) / 86400, state FROM tasks")
    days = [int(day - runs[0][1] + 0.5) for _, day, _ in runs]
    assert days == list(range(len(steps) + 1))
    assert len(daemon.trace()) == len({*daemon.trace()}), "run twice"
    unseen = {state for task, _, state in runs if str(task) not in daemon.trace()}
    assert unseen <= ({"interrupted"} if calamity is cut_power else set())
