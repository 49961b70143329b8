"""A power cut after each step, on disks that then forget all that was not synced."""

import os
import signal
from contextlib import suppress

import pytest

from tests.durability import rounds
from tests.durability.rounds import Rounds
from tests.rigs.tracer import Step
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]


class Host:
    def __init__(self, daemon, disks, begin, victim):
        disks[0].hold(daemon.spool)
        disks[-1].hold(daemon.state)
        self.daemon = daemon
        self.disks = disks
        self.rounds = Rounds(daemon, begin, victim)
        self.states = set()

    def cut_at_each_step(self, skip=None):
        self.rounds.at_each_step(self._cut, self._check, skip)

    def _cut(self, _):
        daemon = self.daemon
        # The watchers first: a runner must not live to record that its task was killed.
        for pid in [daemon.process.pid, *daemon.processes("spoold-runner")]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        for disk in self.disks:
            disk.cut_power()
        daemon.clean_up()
        for disk in self.disks:
            disk.power_on()
        daemon.start()

    def _check(self, work):
        tasks = self.rounds.tasks(work)
        started = self.daemon.started()
        assert len(started) == len(set(started)), "run twice"
        if not work.client:
            assert tasks.keys() == work.statuses.keys(), "a drop was lost"
        elif printed := self.rounds.printed_id(work):
            assert [task.id for task in tasks.values()] == [printed], "an id was lost"
        assert work.statuses.keys() & started <= tasks.keys(), "a task ran without a record"
        for word, task in tasks.items():
            self.states.add(task.state)
            if work.kept_in:
                self.rounds.require_in_one_place(work, word, task)
            if work.statuses[word] is None:
                self.rounds.require_kept_aside(task)
            elif task.state == "interrupted":
                assert "result" in task.reason
            else:
                self.rounds.require_true_result(task, word, work.statuses[word])


@pytest.fixture
def make_host(daemon, make_disk):
    return lambda disks, *rest: Host(daemon, [make_disk() for _ in range(disks)], *rest)


@pytest.mark.parametrize("disks", [1, 2])
def test_a_drop_is_neither_lost_nor_run_twice(make_host, disks):
    host = make_host(disks, rounds.drop, "daemon")
    host.cut_at_each_step()
    assert "failed" in host.states


@pytest.mark.parametrize("disks", [1, 2])
def test_no_id_that_submit_printed_is_lost(make_host, disks):
    host = make_host(disks, rounds.submit, "daemon")
    host.cut_at_each_step()
    assert "succeeded" in host.states


@pytest.mark.parametrize("work", [rounds.overwritten_drop, rounds.failing_data_file])
def test_a_kept_copy_or_a_data_file_is_neither_lost_nor_run_twice(make_host, work):
    host = make_host(2, work, "daemon")
    host.cut_at_each_step()
    assert "failed" in host.states


def test_the_bytes_of_an_accepted_file_outlast_a_power_cut(daemon, make_disk):
    (disk := make_disk()).hold(daemon.spool)
    daemon.start("""settle = 0.01\nhandler = 'cat "$1"'""").run("pause")
    for count in (1, 50):  # a few files are synced in another way than many
        (daemon.spool / ".new").mkdir()
        for number in range(count):
            daemon.drop(f".new/{number}", "never synced by its uploader")
        (daemon.spool / ".new").rename(daemon.spool / f"of-{count}")
        until(lambda: daemon.counts()["queued"] >= count)  # noqa: B023
        until(lambda: not daemon.json("status")["queues"][0]["arriving"])
        disk.cut_power()
        daemon.clean_up()
        disk.power_on()
        daemon.start()
    claimed = [path.read_text() for path in daemon.spool.glob(".spoold-*/*/*")]
    assert claimed == ["never synced by its uploader"] * 51


def test_a_rejected_drop_is_kept_and_recorded_once(make_host):
    make_host(2, rounds.rejected_drop, "daemon").cut_at_each_step()


def test_a_task_whose_outcome_is_hidden_is_interrupted_and_not_run_again(make_host):
    host = make_host(2, rounds.dropped_batch, "runner")
    host.cut_at_each_step()
    assert host.states == {"succeeded", "failed", "interrupted"}


@pytest.mark.parametrize(
    ("begin", "victim", "sync", "harm"),
    [
        (rounds.drop, "daemon", Step("fsync", 1), "accepted twice"),
        (rounds.submit, "daemon", Step("fdatasync", 1), "an id was lost|ran without a record"),
    ],
    ids=["of-the-spool", "of-the-state"],
)
def test_these_tests_fail_when_a_sync_is_taken_out(make_host, begin, victim, sync, harm):
    with pytest.raises(AssertionError, match=harm):
        make_host(2, begin, victim).cut_at_each_step(skip=sync)
