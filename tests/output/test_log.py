"""`spoold log` and `submit --wait`: order, selection, following, and every byte or a failure."""

import re
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import datetime

import pytest

from tests.rigs.sendmail import Sendmail
from tests.rigs.waiting import PATIENCE, until


def merged(daemon, *arguments):
    """What a command prints, with stdout and stderr on one pipe."""
    process = daemon.begin(*arguments, stderr=subprocess.STDOUT)
    text = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0, text
    return text


def numbers(last):
    return "".join(f"{number}\n" for number in range(1, last + 1))


def test_stdout_and_stderr_keep_their_order_and_their_streams(daemon):
    daemon.start()
    began = time.time()
    script = "for ((n = 1; n <= 600; n++)); do echo $n >&$((n % 3 ? 1 : 2)); done"
    assert merged(daemon, "submit", "--wait", "--", "bash", "-c", script).endswith(numbers(600))
    assert merged(daemon, "log", 1) == numbers(600)
    assert daemon.run("log", 1).stderr.split() == [str(n) for n in range(3, 601, 3)]
    assert merged(daemon, "log", "-n", 3, 1) == "598\n599\n600\n"
    assert daemon.stop() == 0
    stamped = [line.split() for line in merged(daemon, "log", "--timestamps", 1).splitlines()]
    assert [text for _, text in stamped] == numbers(600).split()
    times = [datetime.fromisoformat(moment).timestamp() for moment, _ in stamped]
    assert times == sorted(times) and began < times[0] and times[-1] < time.time()


def test_a_line_has_the_time_at_which_it_was_written(daemon):
    daemon.start()
    daemon.wait(daemon.submit(f"date +%s.%N; {daemon.mark('a')}; sleep 0.1; date +%s.%N"))
    first, second = (line.split() for line in merged(daemon, "log", "--timestamps", 1).splitlines())
    for moment, written in (first, second):
        assert datetime.fromisoformat(moment).timestamp() > float(written) - 0.02
    assert first[0] <= second[0]


def test_many_tasks_are_followed_at_once_with_each_line_labelled_across_a_restart(daemon):
    daemon.start("slots = 2")
    (daemon.scratch / "b.tasks").write_text(
        f"echo old; echo one; printf half; {daemon.mark('a')}; {daemon.gate('a')}; echo ' whole'\n"
        f"{daemon.gate('b')}; echo two >&2\n"
        "printf three\n"
    )
    daemon.run("submit", "b.tasks")
    until(lambda: daemon.log(1).endswith("half"))
    follower = daemon.begin("log", "-f", "-n", 2, 1, stderr=subprocess.STDOUT)
    assert follower.stdout.readline() == "[2 b.tasks:1] one\n"
    daemon.open("b")
    assert {follower.stdout.readline() for _ in range(2)} == {
        "[3 b.tasks:2] two\n",
        "[4 b.tasks:3] three\n",
    }
    daemon.restart(signal.SIGKILL)
    daemon.open("a")
    assert follower.communicate(timeout=PATIENCE)[0] == "[2 b.tasks:1] half whole\n"
    assert follower.returncode == 0
    assert daemon.log(1) == "old\none\nhalf whole\nthree"
    assert merged(daemon, "log", 3, 4) == "[3 b.tasks:2] two\n[4 b.tasks:3] three\n"


def test_a_follower_goes_through_retries_and_is_silent_while_its_task_is(daemon):
    daemon.start()
    script = f"echo try $SPOOLD_ATTEMPT; {daemon.gate()}; [ $SPOOLD_ATTEMPT = 3 ]"
    task = daemon.submit(script, "--retries", 2, "--retry-delay", 0)
    follower = daemon.begin("log", "-f", task)
    assert follower.stdout.readline() == "try 1\n"

    def sleeps_on():
        before = switches(follower.pid)
        daemon.run("status")
        daemon.run("list")
        return switches(follower.pid) == before

    until(sleeps_on)
    daemon.open()
    assert follower.communicate(timeout=PATIENCE) == ("try 2\ntry 3\n", "")


def switches(pid):
    with open(f"/proc/{pid}/status") as status:
        return re.findall(r"ctxt_switches:\s*(\d+)", status.read())


@pytest.mark.parametrize("config", ['max_output = "64K"', 'max_output_total = "256K"'])
def test_a_task_waits_for_its_slow_submitter_who_gets_every_byte(daemon, config):
    daemon.start(config)
    script = f"seq 500000; {daemon.mark('printed')}"
    submitter = daemon.begin("submit", "--wait", "--", "sh", "-c", script)
    until(lambda: any(map(is_blocked_on_a_pipe, daemon.processes("seq"))))
    daemon.restart()
    assert daemon.trace() == []
    assert hash(submitter.communicate(timeout=PATIENCE)[0]) == hash(numbers(500000))
    assert submitter.returncode == 0
    assert "left out" in daemon.log(1)


def is_blocked_on_a_pipe(pid):
    with open(f"/proc/{pid}/wchan") as place:
        return "pipe" in place.read()


def test_a_task_goes_on_when_its_submitter_dies(daemon):
    daemon.start('max_output = "64K"')
    submitter = daemon.begin("submit", "--wait", "--", "seq", 500000)
    assert submitter.stdout.read(200_000)
    submitter.kill()
    daemon.wait(1)
    assert daemon.log(1).endswith("\n500000\n")


@pytest.mark.slow
def test_a_failure_is_mailed_if_its_submitter_dies_before_it_has_relayed_the_output(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("mail_to = 'ops'")
    submitter = daemon.begin("submit", "--wait", "--", "sh", "-c", "seq 300000; exit 1")
    assert submitter.stdout.readline() == "1\n"
    daemon.until_count("failed", 1)
    submitter.kill()
    (mail,) = sendmail.until_mails(1)
    assert mail["Subject"].endswith("failed")


def test_a_submitter_who_cannot_be_given_every_byte_fails_and_is_told_why(daemon):
    daemon.start('slots = 2\nmax_output = "1K"')
    (daemon.scratch / "b.tasks").write_text(f"{daemon.gate()}\nseq 100000; touch gate\n")
    done = daemon.run("submit", "--wait", "b.tasks", status=1)
    assert "task 3 (b.tasks:2) is left out: it was more than max_output" in done.stderr
    with open("/dev/full", "w") as full:
        submitter = daemon.begin("submit", "--wait", "--", "echo", "x", stdout=full)
    assert "cannot be written to stdout: No space" in submitter.communicate(timeout=PATIENCE)[1]
    assert submitter.returncode == 1


def test_a_task_inherits_nothing_from_the_recording_of_another(daemon):
    daemon.start("slots = 1")
    script = "ulimit -i; exec grep SigBlk /proc/self/status"
    daemon.wait(daemon.submit(script), daemon.submit(script))
    assert daemon.log(1) == daemon.log(2)
    assert daemon.log(2).endswith("\t0000000000000000\n")


def test_a_loss_that_a_runner_of_the_last_release_only_noted_makes_log_fail(daemon):
    daemon.start()
    daemon.wait(daemon.submit("echo first"))
    daemon.stop()
    with closing(sqlite3.connect(daemon.state / "spoold.db")) as db, db:
        note = "some of its output could not be kept: No space left on device; another remark"
        db.execute("UPDATE attempts SET note = ?", [note])
    done = daemon.run("log", 1, status=1)
    assert done.stdout == "first\n"
    assert done.stderr.endswith("could not be kept: No space left on device.\n")
