"""Locks, rates and windows, with real tasks."""

import signal
import time

from tests.rigs.waiting import until


def test_tasks_with_a_lock_in_common_run_one_at_a_time_in_order_across_queues(daemon):
    daemon.start("slots = 2\n[queues.other]")
    daemon.submit(daemon.traced("a", daemon.gate()), "--lock=db")
    daemon.until_marked("+a")
    daemon.submit(daemon.traced("b"), "--lock=db", "--lock=disk", "--queue=other")
    daemon.submit(f"# spoold: lock=db\n{daemon.traced('c')}")
    last = daemon.submit(daemon.traced("d"), "--lock=disk", "--queue=other")
    daemon.wait(daemon.submit(":"))  # those that wait hold no slot
    daemon.restart(signal.SIGKILL)
    assert 'the lock "disk", and task 2 is first' in daemon.show(last)["waiting"]
    assert 'the lock "db", which task 1 (stdin) holds' in daemon.show(3)["waiting"]

    daemon.open()
    daemon.wait()
    assert daemon.trace()[:4] == ["+a", "-a", "+b", "-b"]


def test_a_task_may_not_wait_for_one_that_needs_its_lock(daemon):
    daemon.start()
    inner = "spoold submit --wait --lock db -- true"
    outer = daemon.run("submit", "--wait", "--lock=db", "--", "sh", "-c", inner, status=1)
    assert "cannot end before the task that would wait for it" in outer.stderr
    daemon.wait("true")


def test_a_task_may_not_wait_for_a_later_stage_of_its_own_batch(daemon):
    daemon.start().drop("b.tasks", "spoold wait b.tasks:3\nwait\ntrue")
    daemon.wait("b.tasks", status=1)
    assert "cannot end before" in daemon.run("log", "b.tasks:1").stderr


def test_a_rate_counts_borrowed_slots_and_outlives_a_restart(daemon):
    daemon.start('rate = "3/h"')
    daemon.run("xargs", "--queue=default", "-n1", "true", input="a b")
    daemon.wait(daemon.submit(":"))
    daemon.restart(signal.SIGKILL)
    held = daemon.submit(":")
    assert "is at its rate of 3 starts in 1h, until" in daemon.show(held)["waiting"]
    daemon.reload('rate = "3/s"')
    daemon.wait(held)


def test_outside_its_window_a_queue_starts_only_what_takes_no_slot(daemon):
    hour = (time.localtime().tm_hour + 12) % 24
    daemon.start(f'window = "{hour}:00-{hour}:30"')
    held = daemon.submit(":")
    daemon.wait(daemon.submit(":", "--weight=0"))
    assert f"outside its window ({hour}:00-{hour}:30) until" in daemon.show(held)["waiting"]
    daemon.reload("")
    daemon.wait(held)


def test_a_queue_whose_user_is_missing_is_out_of_service_alone(daemon):
    daemon.start('[queues.theirs]\nuser = "no-such-user"')
    daemon.wait(daemon.submit(":"))
    assert (
        "is not a user on this host"
        in daemon.run("submit", "--queue=theirs", "--", "true", status=78).stderr
    )
    assert 'queue "theirs"' in daemon.json("status", status=None)["troubles"][0]
    daemon.run("check", status=78)
    daemon.reload('slots = 7\n[queues.theirs]\nuser = "no-such-user"')  # an old fault may stay
    daemon.configure('user = "no-such-user"')
    daemon.run("reload", status=78)
    daemon.reload("")
    assert daemon.json("status")["troubles"] == []


def test_a_queued_task_waits_while_its_queues_group_is_missing(daemon):
    daemon.start("[queues.theirs]").run("pause")
    daemon.submit(":", "--queue=theirs")
    daemon.configure('[queues.theirs]\ngroup = "no-such-group"')
    daemon.restart()
    daemon.run("resume")
    daemon.wait(daemon.submit(":"))
    assert 'queue "theirs" is out of service' in daemon.show(1)["waiting"]
    daemon.reload("[queues.theirs]")
    daemon.wait(1)


def test_tasks_of_a_queue_that_was_renamed_are_a_trouble_and_fail_a_wait(daemon):
    daemon.start("[queues.old]").run("pause")
    task = daemon.submit(":", "--queue=old")
    waiting = daemon.begin("wait", task)
    until(daemon.waiters)
    daemon.configure("[queues.new]")
    assert 'no queue "old" in the config' in daemon.run("reload").stderr
    assert 'no queue "old"' in daemon.json("status", status=None)["troubles"][0]
    assert "no longer in the config" in waiting.communicate()[1] and waiting.returncode
    assert "no longer in the config" in daemon.run("wait", status=78).stderr

    daemon.run("cancel", "--state=queued", "--queue=old")
    until(lambda: not daemon.json("status", status=None)["troubles"])
