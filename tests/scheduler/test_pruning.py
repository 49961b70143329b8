"""Removing history and output, by `keep` and by `spoold prune`."""

import pytest

from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def test_prune_removes_named_tasks_and_says_which_must_stay(daemon):
    daemon.start("slots = 2")
    (daemon.scratch / "b.tasks").write_text("echo one\necho two\n")
    daemon.run("submit", "--wait", "b.tasks")
    daemon.wait(daemon.submit("echo other"))
    running = daemon.submit(daemon.gate())

    done = daemon.run("prune", "b.tasks:1", running, status=1)
    assert "it is part of a batch" in done.stderr and "Cancel it first" in done.stderr
    done = daemon.run("log", "b.tasks", status=1)
    assert done.stdout == "two\n" and "(b.tasks:1) was removed by pruning" in done.stderr
    assert daemon.run("prune", "b.tasks").stdout == "3 records removed\n"
    assert [task["id"] for task in daemon.tasks()] == [4, 5]
    assert daemon.log(4) == "other\n"


def test_each_queue_is_pruned_by_its_own_keep(daemon):
    daemon.start('[queues.a]\n[queues.b]\nkeep = "1s"\n[queues.c]')
    daemon.wait(*(daemon.submit("echo x", "--queue", queue) for queue in "ac"))
    task = daemon.submit("echo x", "--queue", "b")
    until(lambda: [task["queue"] for task in daemon.tasks()] == ["a", "c"])
    assert not (daemon.state / f"output/0/{task}").exists()
