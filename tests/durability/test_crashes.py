"""A KILL after each step that the daemon or a runner makes, and then recovery."""

import os
import signal
from functools import partial

import pytest

from tests.durability import rounds
from tests.durability.rounds import Rounds
from tests.rigs.tracer import Step, Tracer
from tests.rigs.waiting import until
from tests.soak import Soak

pytestmark = [pytest.mark.root, pytest.mark.rig]


def nothing_was_lost(each, work):
    daemon, tasks = each.daemon, each.tasks(work)
    for word, status in work.statuses.items():
        if status is None:
            each.require_kept_aside(tasks[word])
        else:
            each.require_true_result(tasks[word], word, status)
        if work.kept_in:
            each.require_in_one_place(work, word, tasks[word])
    assert not work.hook or daemon.trace().count(f"!{work.hook}") == 1
    assert daemon.peak() <= 1


def restart(daemon, _):
    daemon.restart(signal.SIGKILL)


@pytest.mark.parametrize(
    "work",
    [
        rounds.drop,
        rounds.overwritten_drop,
        rounds.data_file,
        rounds.rejected_drop,
        rounds.dropped_batch,
    ],
)
def test_a_drop_is_taken_once_and_keeps_its_result_wherever_the_daemon_dies(daemon, work):
    each = Rounds(daemon, work, "daemon")
    struck = each.at_each_step(partial(restart, daemon), partial(nothing_was_lost, each))
    assert {"mkdirat", "fdatasync", "pwrite64"} <= {step.call for step in struck}
    assert any(step.call.startswith("rename") for step in struck)


def test_a_submit_runs_once_wherever_the_daemon_dies(daemon):
    each = Rounds(daemon, rounds.submit, "daemon")

    def check(work):
        assert [each.printed_id(work)] == [task.id for task in each.tasks(work).values()]
        assert work.client.returncode == 0
        nothing_was_lost(each, work)

    each.at_each_step(partial(restart, daemon), check)


@pytest.mark.parametrize("leg", ["out", "back"])
def test_a_file_on_its_way_to_another_file_system_outlasts_a_crash(daemon, make_disk, leg):
    """The steps are a thread's: copy, sync, rename and sync, and remove the original."""
    far = make_disk().path
    handler = f"{daemon.mark('${1##*/}')}; {daemon.gate('${1##*/}')}; [ $SPOOLD_ATTEMPT = 2 ]"
    daemon.start(f"settle = 0.01\nhandler = '{handler}'\nfailed = '{far}'\ndone = 'delete'")
    steps = [Step("sendfile", 1), Step("fsync", 1), Step("fsync", 2), Step("unlinkat", 2)]
    for number, step in enumerate(steps):
        daemon.drop(name := f"file{number}", name * 1000)
        daemon.until_marked(name)
        if leg == "back":
            daemon.open(name)
            until(lambda: not os.listdir(daemon.spool))
            daemon.run("pause")
        with Tracer(daemon.process.pid, step.call, halt=step, children=True) as tracer:
            daemon.open(name) if leg == "out" else daemon.begin("retry", name)
            until(tracer.halted)
        daemon.restart(signal.SIGKILL)
        if leg == "back":
            until(lambda: "paused" in daemon.show(name)["waiting"])
        else:
            until(lambda: not os.listdir(daemon.spool))
        found = [path for top in (daemon.spool, far) for path in top.rglob("*") if path.is_file()]
        assert [path.read_text() for path in found] == [name * 1000]
        assert daemon.show(name)["file"] == str(found[0])
        daemon.run(*["resume"] if leg == "back" else ["retry", name])
        daemon.wait(name)
        assert daemon.trace().count(name) == 2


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
