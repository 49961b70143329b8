"""The real calendar and state under a simulated clock, and its keys through the real commands."""

import random
import time
from datetime import datetime
from math import inf
from zoneinfo import ZoneInfo

import pytest

from spoold.config import paths, reader
from spoold.jobs import status
from spoold.jobs.calendar import Calendar
from spoold.store import jobs
from spoold.system import procfs
from spoold.system.loop import Loop
from tests.rigs import store
from tests.rigs.waiting import until

QUARTER, HOUR, DAY = 900, 3600, 86400
START = int(datetime.fromisoformat("2030-01-01 00:00Z").timestamp())
END = START + 365 * DAY
HOST_ZONE = "America/Santiago"  # it changes at midnight, and Lord Howe by half an hour
ZONES = ["", "Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu"]
LAG = 2  # the daemon is under load, and sees each due time this late

# Each expression, with whether it is a wildcard, and the readings of the clock that it means.
MEANINGS = {
    "0,30 2 * * *": (False, lambda t: t.hour == 2 and t.minute in (0, 30)),
    "0 0,2 * * sun": (False, lambda t: t.isoweekday() == 7 and t.hour in (0, 2) and not t.minute),
    "*/30 23,1,2 * * 6,0": (
        True,
        lambda t: t.isoweekday() >= 6 and t.hour in (23, 1, 2) and t.minute in (0, 30),
    ),
}


class Host:
    """A daemon's calendar, which can be stopped and started, and the clock that it sees."""

    def __init__(self, root, monkeypatch):
        self.root, self.now, self.boots, self.loop = root, START, 0, None
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(procfs, "boot_id", lambda: str(self.boots))
        monkeypatch.setattr(reader, "host_fraction", lambda: 0.37)
        self.scheduler = store.open_scheduler(root, clock=time.time)
        self.db = self.scheduler.db

    def configure(self, config):
        (self.root / "spoold.toml").write_text(config)
        self.config = reader.read(paths.find(root=str(self.root)))
        self.scheduler.queues.config = self.config

    def start(self):
        self.stop()
        self.loop = Loop()
        self.calendar = Calendar(self.loop, self.scheduler, lambda *_: None, lambda _: None)
        self.calendar.configure(self.config)
        self.go_to(self.now)

    def stop(self):
        if self.loop:
            self.loop.close()
        self.loop = None

    def pause(self, name, end):
        with self.db.transaction():
            jobs.save_pause(self.db, name, end)
        self.calendar.plan_again()
        self.go_to(self.now)

    def go_to(self, moment):
        self.now = moment
        for _ in range(4 if self.loop else 0):
            self.loop.turn(0)

    def due_within(self, span):
        found = store.complete(status.due_within(self.db, self.config, 0, span)).by_job
        return sorted((moment, name) for name in found for moment in found[name])

    def runs(self, since=0):
        sql = "SELECT accepted_at, name, state FROM tasks WHERE accepted_at > ?"
        return sorted(self.db.rows(sql, since))


@pytest.fixture
def host(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", HOST_ZONE)
        time.tzset()
        host = Host(tmp_path, patch)
        yield host
        host.stop()
        host.db.close()
    time.tzset()


def as_cron_does(zone):
    """Wake each quarter, and run what the clock shows or, for a fixed time, has newly passed."""
    due, latest = {expression: set() for expression in MEANINGS}, None
    zone = ZoneInfo(zone or HOST_ZONE)
    for moment in range(START - DAY, END, QUARTER):
        shown = moment + int(datetime.fromtimestamp(moment, zone).utcoffset().total_seconds())
        passed = range((latest or shown) + QUARTER, shown + 1, QUARTER)
        latest = max(shown, latest or 0)
        for expression, (is_wildcard, means) in MEANINGS.items():
            for reading in [shown] if is_wildcard else passed:
                if means(datetime.fromtimestamp(reading, ZoneInfo("UTC"))):
                    due[expression].add(moment)
    return due


def invent_jobs(dice):
    """Return a config, and each job's due times and `catch_up`."""
    config, due, catch_up = "", {}, {}
    for zone in ZONES:
        times = as_cron_does(zone)
        for expressions in [*([each] for each in MEANINGS), [*MEANINGS]]:
            name, jitter = f"job{len(due)}", dice.choice([0, 1800, 5 * HOUR])
            due[name] = {t + int(jitter * 0.37) for each in expressions for t in times[each]}
            catch_up[name] = [inf, 0, 20 * HOUR][len(due) % 3]
            config += f"[jobs.{name}]\ncommand = 'true'\nschedule = {expressions}\n"
            config += f"timezone = '{zone}'\njitter = {jitter}\n"
            config += f"catch_up = {catch_up[name]}\n" if catch_up[name] < inf else ""
    return config, due, catch_up


@pytest.mark.slow
def test_a_year_in_several_zones_gives_each_due_run_once_as_next_foretold(host):
    dice = random.Random(2030)
    config, due, catch_up = invent_jobs(dice)
    host.configure(config)
    host.start()
    paused_until, expected = dict.fromkeys(due, 0), []
    for end in [*sorted(dice.sample(range(START + 100, END, QUARTER), 80)), END - 100]:
        began = host.now
        resumed = {name: began for name in due if paused_until[name] == inf}
        paused = {dice.choice([*due]): began + dice.choice([HOUR, 2 * DAY, 9 * DAY, inf])}
        for name, moment in (resumed | paused).items():
            paused_until[name] = moment
            host.pause(name, moment)
        owed = sorted(
            (moment, name)
            for name in due
            for moment in due[name]
            if max(began, paused_until[name]) < moment <= end
        )
        assert host.due_within(end - began) == owed
        if dice.random() < 0.2:  # the daemon is down
            host.stop()
            host.go_to(end)
            host.start()
            states = {(n, "skipped" if end - t > catch_up[n] else "queued") for t, n in owed}
            expected += [(end, name, state) for name, state in states]
        else:
            for moment in sorted({moment for moment, _ in owed}):
                host.go_to(moment + LAG)
            host.go_to(end)
            if dice.random() < 0.5:
                host.start()
            expected += [(moment + LAG, name, "queued") for moment, name in owed]
    assert host.runs() == sorted(expected)
    assert len(expected) > 3000 and "skipped" in {state for *_, state in expected}


def test_a_change_of_jitter_or_zone_does_not_run_a_job_twice_in_a_day(host):
    job = "[jobs.j]\ncommand = 'true'\nschedule = '0 2 * * *'\n"
    for hours, keys in [
        (0, "timezone = 'UTC'"),
        (2.1, "timezone = 'UTC'\njitter = '1h'"),
        (9, "timezone = 'America/New_York'"),
    ]:
        host.go_to(START + hours * HOUR)
        host.configure(job + keys)
        host.start()
    host.go_to(START + DAY)
    assert host.runs() == [(START + 2.1 * HOUR, "j", "queued")]


def test_reboot_jobs_run_at_the_first_start_after_a_boot_or_once_their_queue_is_mended(host):
    def start(queue, *names):
        job = "{command = 'true', schedule = '@reboot', catch_up = 0, queue = 'q'}"
        host.configure(f"queues.q = {{{queue}}}\n" + "".join(f"jobs.{n} = {job}\n" for n in names))
        host.go_to(before := host.now + HOUR)
        host.start()
        return [(name, state) for _, name, state in host.runs(before - 1)]

    assert start("", "a") == [("a", "queued")]
    assert start("", "a", "added") == []
    host.pause("added", inf)
    host.boots += 1
    assert start("user = 'no-such-user'", "a", "added") == []
    host.pause("added", host.now)
    assert start("", "a", "added") == [("a", "queued")]
    assert start("", "a", "added") == []


def test_jobs_lists_what_is_due_in_order_and_expect_waits_for_the_next_due_time(daemon):
    daemon.env["TZ"] = "UTC"
    daemon.start("""
        jobs.boot = {command = 'true', schedule = '@reboot', expect = 0.2}
        jobs.leap = {command = 'true', schedule = '0 9 29 2 *', expect = 0.1, timezone = 'Japan'}
        jobs.often = {command = 'true', schedule = ['*/2 * * * *', '* * * * *'], jitter = '1h'}
    """)
    # A slow first run is overdue too, and its success ends that for a moment.
    until(lambda: daemon.states().get("boot") == "succeeded")
    until(lambda: daemon.json("jobs")[-1]["overdue"])
    until(lambda: 'job "boot": it is overdue' in daemon.journal())
    assert '"leap"' not in daemon.journal()
    shown = daemon.json("jobs")
    overdue = [("often", False), ("leap", False), ("boot", True)]
    assert [(job["name"], job["overdue"]) for job in shown] == overdue
    assert "-02-29T00:00:00" in shown[1]["next_at"]
    assert "job boot: after each boot" in daemon.run("check").stdout

    runs = daemon.json("jobs", "--next=10m")
    assert runs == [{"name": "often", "at": at} for at in sorted({run["at"] for run in runs})]
    assert len(runs) == daemon.run("jobs", "--next=10m").stdout.count("often") == 10
    assert "up to 3660d" in daemon.run("jobs", "--next=9999d", status=1).stderr
    assert "more than 100,000 runs" in daemon.run("jobs", "--next=100d", status=1).stderr
