"""Each task option, by what the tasks did."""

import os
import signal
from datetime import datetime, timedelta

import pytest

from tests.rigs.waiting import until

ONE = 'slots = 1\nsettle = "20ms"\n'


def seconds(timestamp):
    return datetime.fromisoformat(timestamp).timestamp()


def test_a_flag_outranks_the_header_which_outranks_the_config(daemon):
    daemon.start('env = {A = "config", B = "config", C = "config"}')
    daemon.submit("# spoold: env=B=header env=C=header\necho $A $B $C", "--env", "C=flag")
    daemon.wait()
    assert daemon.log(1) == "config header flag\n"


def test_a_timeout_holds_while_the_daemon_is_down(daemon):
    daemon.start()
    daemon.submit(f"trap 'exit 0' TERM; {daemon.mark('on')}; sleep 600 & wait", "--timeout", "2")
    daemon.until_marked("on")
    daemon.kill()
    until(lambda: not daemon.processes("spoold-runner"))
    assert "timed-out: it ran past its timeout of 2s" in daemon.start().wait(1, status=1).stderr


def test_retries_wait_ever_longer_and_hold_no_slot(daemon):
    daemon.start(ONE)
    daemon.run("pause")
    script = f"{daemon.mark('$SPOOLD_ATTEMPT')}; echo $SPOOLD_ATTEMPT; exit 3"
    daemon.submit(script, "--retries=2", "--retry_delay=0.3")
    daemon.submit(daemon.mark("other"))
    daemon.run("resume")
    daemon.wait(1, status=1)

    assert daemon.trace() == ["1", "other", "2", "3"]
    first, second, third = daemon.show(1)["history"]
    assert seconds(second["started_at"]) - seconds(first["ended_at"]) >= 0.299
    assert seconds(third["started_at"]) - seconds(second["ended_at"]) >= 0.599
    assert (daemon.log(1), daemon.run("log", "--attempt", 1, 1).stdout) == ("3\n", "1\n")


def test_a_cancelled_task_is_not_retried(daemon):
    daemon.start("retries = 5\nretry_delay = 0")
    daemon.submit(daemon.traced("a", "sleep 600"))
    daemon.until_marked("+a")
    daemon.run("cancel", 1)
    daemon.wait(1, status=1)
    assert daemon.show(1)["attempts"] == 1


def test_higher_priority_goes_first_and_equals_keep_their_order(daemon):
    daemon.start(ONE)
    daemon.run("pause")
    for name, priority in (("low", -1), ("a", 0), ("high", 5), ("b", 0)):
        daemon.submit(daemon.mark(name), f"--priority={priority}")
    daemon.run("resume")
    daemon.wait()
    assert daemon.trace() == ["high", "a", "b", "low"]


@pytest.mark.parametrize("weight", [2, 50])
def test_light_tasks_do_not_starve_a_heavy_one(daemon, weight):
    daemon.start("slots = 2")
    daemon.submit(daemon.traced("first", daemon.gate()))
    daemon.submit(daemon.traced("heavy"), f"--weight={weight}")
    daemon.submit(daemon.traced("light"))
    assert daemon.show(2)["waiting"] == 'it needs 2 slots, and queue "default" has 1 of 2 free'
    assert "ahead of it" in daemon.show(3)["waiting"]
    daemon.open()
    daemon.wait()
    assert (daemon.started(), daemon.peak()) == (["first", "heavy", "light"], 1)


def test_delays_retries_and_dependencies_outlive_a_restart(daemon):
    daemon.start(ONE)
    due = datetime.now().astimezone() + timedelta(seconds=3)
    daemon.submit(":", "--at", due.isoformat())
    daemon.submit(":", "--delay", "3")
    daemon.submit("[ $SPOOLD_ATTEMPT = 2 ]", "--retries=1", "--retry-delay=2")
    daemon.submit(":", "--after", "1,2", "--after", "3")
    daemon.submit(":", "--delay", "1h")
    daemon.restart(signal.SIGKILL)
    daemon.wait(4)

    at, delayed, retried, last, _ = daemon.tasks()
    assert seconds(at["started_at"]) >= due.timestamp()
    assert seconds(delayed["started_at"]) >= seconds(delayed["accepted_at"]) + 2.999
    assert all(
        seconds(t["ended_at"]) <= seconds(last["started_at"]) for t in (at, delayed, retried)
    )
    assert "it is delayed until" in daemon.show(5)["waiting"]


def test_a_failure_skips_all_that_was_to_run_after_it(daemon):
    daemon.start(ONE)
    daemon.submit(f"{daemon.gate()}; [ -e mended ]", "--name", "dump")
    daemon.submit(daemon.mark("upload"), "--after", "dump", "--name", "upload")
    daemon.submit(daemon.mark("report"), "--after", "upl*")
    assert daemon.show("upload")["waiting"] == "it is to run after task 1 (dump)"
    daemon.open()
    daemon.wait(status=1)
    assert [task["state"] for task in daemon.tasks()] == ["failed", "skipped", "skipped"]
    assert "task 1 (dump), which ended as failed" in daemon.show(2)["reason"]

    daemon.open("mended")
    daemon.run("retry", 1, 2, 3)
    daemon.wait()
    assert daemon.trace() == ["upload", "report"]


@pytest.mark.slow
def test_an_after_that_names_nothing_is_refused(daemon):
    daemon.start(ONE)
    refusal = daemon.run("submit", "--after", "ghost", "--", "true", status=1)
    assert 'after "ghost", and there is no such task' in refusal.stderr
    daemon.drop("job.sh", "# spoold: after=ghost\n:")
    assert "rejected" in daemon.wait("job.sh", status=1).stderr


def test_after_counts_files_that_are_dropped_and_not_yet_taken(daemon):
    daemon.spool.mkdir()
    daemon.drop("a.sh", f"# spoold: after=b.sh\n{daemon.mark('a')}")
    daemon.drop("b.sh", f"# spoold: after=c.sh\n{daemon.mark('b')}")
    daemon.drop("c.sh", daemon.mark("c"))
    daemon.start("slots = 4\nsettle = 1")
    daemon.submit(daemon.mark("d"), "--after", "a.sh")
    daemon.wait()
    assert daemon.trace() == ["c", "b", "a", "d"]


def test_drops_that_wait_for_each_other_do_not_wait_for_ever(daemon):
    daemon.spool.mkdir()
    daemon.drop("a.sh", "# spoold: after=b.sh\n:")
    daemon.drop("b.sh", "# spoold: after=a.sh\n:")
    daemon.start(ONE).wait(status=1)
    assert daemon.states() == {"a.sh": "skipped", "b.sh": "rejected"}


def test_unique_skips_a_twin_only_while_the_first_is_unfinished(daemon):
    daemon.start("[queues.other]")
    script = f"# spoold: unique\n{daemon.gate()}"
    daemon.submit(script, "--name", "sync")
    twin = daemon.run("submit", "--name", "sync", "-", input=script)
    daemon.submit(script, "--name", "another", "--unique", "sync")
    daemon.submit(script, "--name", "sync", "--queue", "other")
    assert "skipped: task 1 (sync) has the same unique key" in twin.stderr
    assert "same unique key" in daemon.run("retry", 2, status=1).stderr
    daemon.open()
    daemon.wait(1, 4)
    daemon.wait(daemon.submit(script, "--name", "sync"))
    assert [task["id"] for task in daemon.tasks("--state", "skipped")] == [2, 3]


@pytest.mark.parametrize("flag", ["--memory=1G", "--cpu=1"])
def test_a_limit_is_refused_where_no_scope_can_be_had(daemon, flag):
    daemon.env["PATH"] = "/nowhere"  # no systemd-run, whatever this host runs
    daemon.start()
    assert "needs a systemd scope" in daemon.run("submit", flag, "--", "true", status=1).stderr


def test_a_gate_holds_tasks_back_until_it_opens(daemon):
    daemon.start('min_free_memory = "1000T"')
    daemon.submit(":")
    assert "below min_free_memory" in daemon.show(1)["waiting"]

    spinner = daemon.popen(["sh", "-c", "while :; do :; done"])
    until(lambda: os.getloadavg()[0] > 0.02)
    spinner.kill()
    daemon.reload("max_load = 0.001")
    assert "above max_load" in daemon.show(1)["waiting"]
    daemon.reload('max_load = 10000\nmin_free_memory = "1K"')
    daemon.wait(1)
