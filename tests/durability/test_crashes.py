"""A KILL after each step that the daemon or a runner makes, and then recovery."""

import os
import signal
from functools import partial

import pytest

from tests.durability import rounds
from tests.durability.rounds import Rounds
from tests.soak import Soak

pytestmark = [pytest.mark.root, pytest.mark.rig]


def nothing_was_lost(each, work):
    daemon, tasks = each.daemon, each.tasks(work)
    for word, status in work.statuses.items():
        if status is None:
            each.require_kept_aside(tasks[word])
        else:
            each.require_true_result(tasks[word], word, status)
    assert not work.hook or daemon.trace().count(f"!{work.hook}") == 1
    assert daemon.peak() <= 1


def restart(daemon, _):
    daemon.restart(signal.SIGKILL)


@pytest.mark.parametrize("work", [rounds.drop, rounds.rejected_drop, rounds.dropped_batch])
def test_a_drop_is_taken_once_and_keeps_its_result_wherever_the_daemon_dies(daemon, work):
    each = Rounds(daemon, work, "daemon")
    struck = each.at_each_step(partial(restart, daemon), partial(nothing_was_lost, each))
    assert {"fsync", "fdatasync", "pwrite64"} <= {step.call for step in struck}
    assert any(step.call.startswith("rename") for step in struck)


def test_a_submit_runs_once_if_it_printed_an_id_wherever_the_daemon_dies(daemon):
    each = Rounds(daemon, rounds.submit, "daemon")
    outcomes = set()

    def check(work):
        printed, tasks = each.printed_id(work), each.tasks(work)
        outcomes.add((bool(printed), bool(tasks)))
        assert work.client.returncode == (0 if printed else 69)
        if printed:
            assert [task.id for task in tasks.values()] == [printed]
        if tasks:
            nothing_was_lost(each, work)
        else:
            assert not work.statuses.keys() & daemon.started()

    each.at_each_step(partial(restart, daemon), check)
    assert outcomes == {(False, False), (False, True), (True, True)}


def test_a_borrowed_slot_is_used_once_and_comes_back_wherever_the_daemon_dies(daemon):
    each = Rounds(daemon, rounds.borrowed_slot, "daemon")

    def check(work):
        assert work.client.returncode == 1, work.client.stderr.read()
        nothing_was_lost(each, work)

    each.at_each_step(partial(restart, daemon), check)


def test_a_task_runs_once_or_is_interrupted_wherever_its_runner_dies(daemon):
    each = Rounds(daemon, rounds.dropped_batch, "runner")
    states = set()

    def check(work):
        tasks = each.tasks(work)
        for word, status in work.statuses.items():
            states.add(tasks[word].state)
            if tasks[word].state == "interrupted":
                assert "its runner was killed" in tasks[word].reason
                assert daemon.started().count(word) <= 1
            else:
                each.require_true_result(tasks[word], word, status)

    each.at_each_step(lambda runner: os.kill(runner, signal.SIGKILL), check)
    assert states == {"succeeded", "failed", "interrupted"}
    assert not os.listdir(daemon.paths.work), "a script's copy was left behind"


def test_a_short_soak_finds_no_fault(daemon):
    soak = Soak(daemon, tasks=1500, kills=10, seed=1)
    soak.run()
    assert {name: count for name, count in soak.faults().items() if count} == {}
