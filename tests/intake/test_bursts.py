"""Many drops at once, and many tasks that wait."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from tests.rigs import processes
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def drop_many(daemon, number):
    for each in range(number):
        daemon.drop(f"{each}.sh", f"#!/bin/sh\n{daemon.mark(each)}\n")


def ran_once_each(trace, number):
    return Counter(trace) == Counter(map(str, range(number)))


def test_the_window_rolls_and_is_never_passed(daemon):
    """One task holds its slot to the end, so refilling cannot wait for a whole round."""
    daemon.start("slots = 10")
    daemon.drop("straggler.sh", daemon.traced("straggler", daemon.gate("last")))
    daemon.until_marked("+straggler")
    for number in range(98):
        daemon.drop(f"{number}.sh", daemon.traced(number, daemon.gate()))
    daemon.until_count("queued", 89)
    until(lambda: len(daemon.started()) == 10)
    daemon.open()
    daemon.until_count("succeeded", 98)
    daemon.open("last")
    daemon.wait()
    assert (daemon.peak(), len(daemon.started()), len(set(daemon.started()))) == (10, 99, 99)


def test_ten_thousand_drops_run_with_256_open_files(daemon):
    daemon.start("slots = 4", wrapper=["prlimit", "--nofile=256:256"])
    drop_many(daemon, 10_000)
    daemon.wait()
    assert ran_once_each(daemon.trace(), 10_000)
    assert "error" not in daemon.journal()


def test_drops_outlast_an_overflow_of_the_event_queue(daemon):
    daemon.start()
    daemon.process.send_signal(signal.SIGSTOP)
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for number in range(room + 1):  # two names in turn, since the kernel merges repeats
        os.close(os.open(daemon.spool / f".noise{number % 2}", os.O_WRONLY | os.O_CREAT))
    drop_many(daemon, 200)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.until_count("succeeded", 200)
    assert ran_once_each(daemon.trace(), 200)


def test_two_daemons_share_one_spool_and_none_runs_twice(make_daemon):
    first, second = make_daemon(), make_daemon()
    first.start("slots = 2")
    second.start(f'slots = 2\nspool = "{first.spool}"')
    drop_many(first, 1000)
    until(lambda: first.counts()["succeeded"] + second.counts()["succeeded"] == 1000)
    until(lambda: not os.listdir(first.spool))
    assert ran_once_each(first.trace(), 1000)
    # Either can serve the spool alone.
    first.stop()
    first.drop("last.sh", ":")
    second.wait("last.sh")


def test_waiting_tasks_cost_no_process_descriptor_or_wake_up(daemon):
    def wake_ups():
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        return int(status.partition("\nvoluntary_ctxt_switches:")[2].split()[0])

    daemon.start("slots = 1")
    daemon.submit(f"{daemon.mark('on')}; exec sleep 600")
    daemon.until_marked("on")
    drop_many(daemon, 100)  # which opens what the daemon keeps for all groups of drops
    daemon.until_count("queued", 100)
    before = len(daemon.processes()), processes.descriptors(daemon.process.pid)
    drop_many(daemon, 500)
    daemon.until_count("queued", 600)
    until(lambda: (len(daemon.processes()), processes.descriptors(daemon.process.pid)) <= before)

    # Over a whole period of its patrol, which this provokes, it sleeps but a few times.
    woken = wake_ups()
    for _ in range(2):
        daemon.spool.chmod(0o750)
        until(lambda: daemon.spool.stat().st_mode & 0o777 == 0o700)
    assert wake_ups() - woken < 40


def test_no_task_passes_an_earlier_one_in_a_run_of_brief_tasks(daemon):
    """Each writer needs the reader after it, so two writers on the two slots would never end."""
    daemon.start("slots = 2")
    lines = [":"] * 40
    for number in range(20):
        os.mkfifo(daemon.scratch / str(number))
        lines += [f"echo > {number}", f"cat {number}", *[":"] * (number % 4)]
    daemon.wait(daemon.submit("\n".join(lines), "--name=pairs.tasks"))
    assert daemon.counts()["succeeded"] == len(lines)
