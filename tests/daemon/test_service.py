"""Each row of the daemon's table of signals."""

import signal

import pytest

from tests.rigs.sendmail import Sendmail
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow

STUBBORN = "trap '{mark}' TERM; setsid sleep 600 & {on}; while :; do sleep 0.02; done"


def stubborn(daemon, *flags):
    daemon.submit(STUBBORN.format(mark=daemon.mark("term"), on=daemon.mark("on")), *flags)
    daemon.until_marked("on")


def test_term_lets_running_tasks_end_and_keeps_the_queued(daemon):
    daemon.start("slots = 1")
    daemon.submit(daemon.traced("a", daemon.gate()), "--name", "a")
    daemon.submit(daemon.traced("b"), "--name", "b")
    waiter = daemon.begin("wait", "a")
    daemon.until_marked("+a")
    daemon.process.terminate()
    until(lambda: daemon.json("status")["daemon"]["state"] == "stopping")
    dropped = daemon.drop("c", daemon.traced("c"))
    assert daemon.show("b")["waiting"] == "the daemon is stopping"
    daemon.open()

    assert (daemon.process.wait(), waiter.wait()) == (0, 0)
    assert daemon.states() == {"a": "succeeded", "b": "queued"}
    assert dropped.exists()
    daemon.start().wait()
    assert daemon.started() == ["a", "b", "c"]


def test_term_cuts_off_what_outlasts_the_stop_timeout(daemon):
    daemon.start("stop_timeout = 0.1\nkill_after = 1")
    stubborn(daemon)
    assert daemon.stop() == 0
    until(lambda: not daemon.processes())
    assert daemon.trace() == ["on", "term"]
    task = daemon.show(1)
    assert (task["state"], task["signal"]) == ("interrupted", 9)
    assert "stopped" in task["reason"]


def test_a_stops_deadline_holds_though_the_daemon_dies_in_it(daemon):
    daemon.start("stop_timeout = 1\nkill_after = 0.1")
    stubborn(daemon)
    daemon.process.terminate()
    until(lambda: "stopping" in daemon.journal())
    daemon.kill()
    until(lambda: not daemon.processes("spoold-runner"))
    daemon.start().wait(1, status=1)
    assert daemon.show(1)["state"] == "interrupted"


def test_ctrl_c_is_term_at_once_and_a_second_is_kill(daemon):
    daemon.start('stop_timeout = "1h"\nkill_after = "1h"')
    stubborn(daemon)
    daemon.process.send_signal(signal.SIGINT)
    daemon.until_marked("term")
    assert daemon.process.poll() is None
    assert daemon.stop(signal.SIGINT) == 0
    until(lambda: not daemon.processes())
    assert daemon.show(1)["state"] == "interrupted"


def test_hup_rereads_the_config_and_fewer_slots_start_nothing_until_it_fits(daemon):
    daemon.start("slots = 3")
    for name in "abcd":
        daemon.submit(daemon.traced(name, daemon.gate(name)))
    daemon.until_marked("+a", "+b", "+c")
    daemon.configure("slots = 1")
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: "reloaded" in daemon.journal())
    for number, name in enumerate("abcd", 1):
        daemon.open(name)
        daemon.wait(number)
    assert daemon.trace()[3:] == ["-a", "-b", "-c", "+d", "-d"]


def test_a_bad_config_leaves_the_old_one_in_force(daemon):
    daemon.start("slots = 3")
    daemon.configure("slot = 1")
    daemon.process.send_signal(signal.SIGHUP)
    assert 'Did you mean "slots"?' in daemon.run("reload", status=78).stderr
    status = daemon.json("status")
    assert status["queues"][0]["slots"] == 3
    assert "the old config stays in force" in status["troubles"][0]
    daemon.reload("slots = 2")
    assert daemon.json("status")["troubles"] == []


def test_a_start_with_a_bad_config_runs_on_the_last_good_one_and_alerts_once(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("slots = 1")
    daemon.reload(f"slots = 3\nmail_to = 'ops'\njobs.j.command = '{daemon.mark('ran')}'")
    daemon.configure("slot = 1")
    daemon.stop()
    assert daemon.json("status", status=None)["queues"][0]["slots"] == 3

    daemon.start()
    assert 'Did you mean "slots"?' in sendmail.until_mails(1)[0].get_content()
    daemon.restart()
    daemon.wait(daemon.run("submit", "--job", "j").stdout.strip())
    assert daemon.trace() == ["ran"]
    assert "the old config stays in force" in daemon.json("status")["troubles"][0]
    assert len(sendmail.all_subjects()) == 1
    daemon.reload("")
    assert daemon.json("status")["troubles"] == []


def test_a_start_uses_no_config_or_copy_that_is_missing_unsafe_or_damaged(daemon):
    daemon.configure("slot = 1")
    assert 'Did you mean "slots"?' in daemon.run("serve", status=78).stderr
    daemon.start("slots = 3").stop()
    copy = daemon.state / "last-config.json"
    assert copy.stat().st_mode & 0o777 == 0o600

    daemon.configure("slots = 5")
    (daemon.root / "spoold.toml").chmod(0o666)
    assert daemon.start().json("status")["queues"][0]["slots"] == 3
    daemon.stop()
    copy.chmod(0o666)
    assert f"{copy} is not safe" in daemon.run("serve", status=78).stderr
    copy.chmod(0o600)
    copy.write_text("[1]")
    assert "is damaged" in daemon.run("serve", status=78).stderr


def test_tasks_of_a_removed_queue_wait_for_its_return(daemon):
    daemon.start("[queues.extra]")
    daemon.run("pause", "extra")
    daemon.submit(":", "--queue", "extra")
    daemon.reload("")
    daemon.run("resume")
    assert 'queue "extra" is no longer in the config' in daemon.run("status").stdout
    daemon.reload("[queues.extra]")
    daemon.run("resume", "extra")
    daemon.wait(1)


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGKILL], ids=["usr2", "kill"])
@pytest.mark.parametrize("ends_meanwhile", [False, True], ids=["adopted", "ended"])
def test_a_running_task_outlives_the_daemon_with_its_status(daemon, number, ends_meanwhile):
    daemon.start("slots = 1")
    daemon.submit(f"echo before; {daemon.traced('a', daemon.gate())}; echo after; exit 7")
    daemon.submit(daemon.traced("b"))
    daemon.until_marked("+a")
    waiter = daemon.begin("log", "-f", "1")
    assert waiter.stdout.readline() == "before\n"
    assert daemon.stop(number) == (0 if number == signal.SIGUSR2 else -9)
    if ends_meanwhile:
        daemon.open()
        until(lambda: not daemon.processes("spoold-runner"))
    daemon.start()
    daemon.open()
    daemon.wait(2)

    assert daemon.trace() == ["+a", "-a", "+b", "-b"]
    assert [(t["state"], t["exit_code"]) for t in daemon.tasks()] == [
        ("failed", 7),
        ("succeeded", 0),
    ]
    assert (waiter.stdout.read(), waiter.wait()) == ("after\n", 0)


def test_an_adopted_task_can_be_cancelled(daemon):
    daemon.start("kill_after = 0.1")
    stubborn(daemon)
    daemon.restart(signal.SIGKILL)
    daemon.run("cancel", 1)
    assert "cancelled" in daemon.wait(1, status=1).stderr


def test_a_second_daemon_on_the_same_state_names_the_first(daemon):
    daemon.start()
    assert f"(process {daemon.process.pid})" in daemon.run("serve", status=1).stderr
    daemon.run("submit", "--wait", "--", "true")
