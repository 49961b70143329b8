"""Alerts for work that recurs: scheduled runs, and the lines of spoold-cron."""

import subprocess

import pytest

from tests.rigs.clock import Clock
from tests.rigs.sendmail import Sendmail
from tests.rigs.waiting import PATIENCE, until

pytestmark = pytest.mark.slow


def test_a_failing_job_is_mailed_once_then_daily_and_when_it_succeeds(daemon):
    def run_at(moment, task):
        clock.set(f"2030-01-{moment}:00+00:00")
        daemon.until_marked(str(task))

    sendmail, clock = Sendmail(daemon), Clock(daemon, "UTC")
    clock.set("2030-01-01 00:30+00:00")
    hook = daemon.mark("$SPOOLD_TASK_ID")
    daemon.start(f"""
        mail_to = "ops"
        [jobs.j]
        command = "test -e {daemon.scratch}/mended"
        schedule = "@hourly"
        on_failure = '{hook}'
        on_success = '{hook}'
    """)
    assert daemon.json("jobs")[0]["next_at"].startswith("2030-01-01T01:00")
    run_at("01 01", 1)
    run_at("01 02", 2)
    daemon.restart()
    run_at("02 00", 3)
    run_at("02 01", 4)
    run_at("02 02", 5)
    daemon.run("submit", "--job=j")
    daemon.until_marked("6")
    (daemon.scratch / "mended").touch()
    run_at("02 03", 7)
    run_at("02 04", 8)
    (daemon.scratch / "mended").unlink()
    run_at("02 05", 9)
    assert sendmail.all_subjects() == [
        "task 1 (j) failed",
        "task 4 (j) failed again",
        "task 6 (j) failed",
        "task 7 (j) succeeded after 5 failures",
        "task 9 (j) failed",
    ]


def test_a_cron_line_is_mailed_only_if_it_fails_and_cron_would_be_silent(daemon):
    def cron(line, **env):
        options = {"input": b"", "capture_output": True, "timeout": PATIENCE, "cwd": daemon.scratch}
        subprocess.run([link, "-c", line], env=daemon.env | env, **options)

    sendmail = Sendmail(daemon)
    (link := daemon.root / "spoold-cron").symlink_to(daemon.command[0])
    daemon.start("mail_to = 'ops'\njobs.false.expect = '1d'")
    cron("echo oops; exit 2")
    cron("exit 3", MAILTO="")
    cron("test -e absent && run")
    cron("sleep 600 # spoold: timeout=0.1")
    cron("exit 1 # spoold: name=named")
    cron("false")
    cron("kill -KILL $$")
    for _ in range(2):
        cron("test -e mended || exit 2")
    (daemon.scratch / "mended").touch()
    cron("test -e mended || exit 2")
    assert [subject.split()[1::2] for subject in sendmail.all_subjects()] == [
        ["5", "failed"],
        ["6", "failed"],
        ["7", "failed"],
        ["8", "failed"],
        ["10", "succeeded", "2"],
    ]


def test_a_failure_whose_output_is_mailed_gives_one_mail(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("""
        mail_to = "ops"
        jobs.loud = {command = "echo oops; exit 2", mail_output = true}
        jobs.silent = {command = "exit 2", mail_output = true}
    """)
    daemon.run("submit", "--job=loud")
    sendmail.until_mails(1)
    daemon.wait(daemon.run("submit", "--job=silent").stdout.strip(), status=1)
    assert sendmail.all_subjects() == [
        "output of task 1 (loud); failed: exit status 2",
        "task 2 (silent) failed",
    ]


def test_a_scheduled_run_that_has_waited_an_hour_for_a_slot_is_a_trouble_until_it_starts(daemon):
    clock = Clock(daemon, "UTC")
    clock.set("2030-01-01 00:30+00:00")
    (batch := daemon.scratch / "b.tasks").write_text(daemon.gate("batch"))
    daemon.start(f"""
        slots = 1
        on_failure = '{daemon.mark("$SPOOLD_TASK_NAME")}'
        queues.night.window = "22:00-23:00"
        jobs.starved = {{command = "true", schedule = "0,1 1 * * *", unique = false, priority = 1}}
        jobs.batch = {{command = "{batch}", schedule = "0 1 * * *"}}
        jobs.later = {{command = "true", schedule = "0 1 * * *", delay = "10m", priority = -1}}
        jobs.shut = {{command = "true", schedule = "0 1 * * *", queue = "night"}}
        jobs.manual.command = "true"
    """)
    daemon.submit(daemon.gate())
    daemon.until_count("running", 1)
    daemon.run("submit", "--job=manual")
    clock.set("2030-01-01 01:00+00:00")
    daemon.until_count("queued", 5)
    clock.set("2030-01-01 01:01+00:00")
    daemon.until_count("queued", 6)  # the runs of one job are one trouble
    daemon.restart()
    clock.set("2030-01-01 02:05+00:00")
    daemon.until_marked("starved", "batch")
    troubles = daemon.json("status")["troubles"]
    assert len(troubles) == 2 and all("an hour for a slot" in each for each in troubles)
    daemon.open()
    until(lambda: not daemon.json("status")["troubles"])
    assert sorted(daemon.trace()) == ["batch", "starved"]
    daemon.open("batch")
