"""The guard, or its daemon, is dead, stalled, replaced or short of descriptors."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from spoold.guard import kernel, orders
from spoold.intake import fs
from spoold.system import channel
from tests.guard.writers import HELD, bash, guard_of, protection, rejected, stall, take_all
from tests.packaging.project import PROJECT
from tests.rigs import needs, processes
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.slow]


@pytest.mark.root
def test_writes_are_kept_while_the_daemon_is_stalled_or_dead(daemon):
    daemon.start(HELD)
    copies = "for n in {1..10}; do make $p$n > task; cp task $S/task.sh; done"
    daemon.process.send_signal(signal.SIGSTOP)
    bash(daemon, f"p=stalled; {copies}")
    daemon.kill()
    bash(daemon, f"p=dead; {copies}")
    daemon.start('settle = "10ms"\nslots = 1').wait()
    assert daemon.trace() == [f"{state}{n}" for state in ("stalled", "dead") for n in range(1, 11)]
    assert len(daemon.processes("spoold-guard")) == 1
    daemon.stop()
    assert not daemon.processes("spoold-guard")


@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL, None], ids=str)
def test_a_lapse_hangs_no_writer_and_is_reported_once(daemon, blow):
    daemon.start(f"{HELD}on_failure = '{daemon.mark('alert')}'")
    daemon.process.send_signal(signal.SIGSTOP)  # so nothing but the kernel can help
    if blow == signal.SIGSTOP:
        stall(guard_of(daemon))
    elif blow:
        os.kill(guard_of(daemon), blow)
    else:
        resource.prlimit(guard_of(daemon), resource.RLIMIT_NOFILE, (5, 5))
    bash(daemon, "make lost > $S/task.sh; make first > $S/task.sh; make other > $S/other.sh")
    daemon.process.send_signal(signal.SIGCONT)
    until(lambda: "is started again" in daemon.journal())
    assert protection(daemon) == "full"
    bash(daemon, "make second > $S/task.sh")
    daemon.configure(f"settle = 0.01\non_failure = '{daemon.mark('alert')}'")
    daemon.restart()
    assert "scripts may have been lost" in daemon.wait(status=1).stderr
    until(lambda: sorted(daemon.trace()) == ["alert", "first", "other", "second"])
    assert rejected(daemon) == ["lost-scripts"]


def test_a_lapse_in_which_nothing_is_written_is_no_failure(daemon):
    daemon.start('settle = "10ms"')
    daemon.drop("before.sh", ":")
    daemon.wait()
    os.kill(guard_of(daemon), signal.SIGKILL)
    until(lambda: "is started again" in daemon.journal())
    assert protection(daemon) == "full"
    daemon.drop("after.sh", ":")
    daemon.wait()


def test_with_more_files_than_descriptors_each_write_is_kept_or_reported(daemon):
    daemon.spool.mkdir(0o700)
    for number in range(300):
        daemon.drop(f"{number}.sh", ":")
    daemon.start(HELD, wrapper=["prlimit", "--nofile=256:256"])
    bash(daemon, "for n in {1..20}; do make $n > task; cp task $S/task.sh; done")
    assert protection(daemon) == "partial"
    bash(daemon, "for n in {0..299}; do echo : > $S/.draft; mv $S/.draft $S/$n.sh; done")
    protection(daemon)  # by now the guard has seen it all
    assert len([*daemon.spool.glob(".spoold-kept-*-task.sh")]) == 19
    assert len([*daemon.spool.glob(".spoold-*-[0-9]*.sh")]) == 300 + 19
    bash(daemon, "rm $S/[0-9]*.sh")
    until(lambda: protection(daemon) == "full")


def command_of_release(commit, directory):
    needs.tools("git")
    archive = subprocess.run(["git", "archive", commit, "spoold"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {commit}; run: git fetch --unshallow")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=directory, check=True)
    return ["env", f"PYTHONPATH={directory}", sys.executable, "-m", "spoold"]


@pytest.mark.parametrize("release", [None, "8e2158d"], ids=["of-this-version", "of-0.2.0"])
def test_a_restart_replaces_the_guard_and_loses_nothing(daemon, tmp_path, release):
    ours = daemon.command
    if release:
        daemon.command = command_of_release(release, tmp_path)
    daemon.start(HELD)
    daemon.command, old = ours, guard_of(daemon)
    loop = f"""n=0; until [ -e enough ]; do
        echo "{daemon.mark("$0$n")}" > $0; $0 $0 {daemon.spool}/$0.sh
        echo $0$n >> written; n=$((n + 1)); sleep 0.005
    done"""
    ways = ["cp"] if release else ["cp", "install"]  # 0.2.0 itself loses an install now and then
    writers = [daemon.popen(["sh", "-ec", loop, way]) for way in ways]
    until(lambda: [*daemon.spool.glob(".spoold-kept-*")])
    daemon.restart()
    until(lambda: old not in daemon.processes("spoold-guard"))
    daemon.open("enough")
    assert [writer.wait(PATIENCE) for writer in writers] == [0] * len(ways)
    take_all(daemon)
    assert sorted(daemon.trace()) == sorted((daemon.scratch / "written").read_text().split())


def remote_guards(daemon):
    """Between its fork and its exec, one has the name and the arguments of its parent."""
    pids = daemon.processes()
    remote = [pid for pid in pids if processes.arguments(pid)[-1:] == [b"3"]]
    return [pid for pid in remote if processes.name(pid) == "spoold-guard"]


@pytest.mark.rig
def test_a_mount_that_hangs_leaves_the_other_spools_guarded(daemon, mount):
    daemon.start(f"{HELD}[queues.far]\nspool = '{mount.path}/far'")
    far = mount.path / "far"
    # The guard of that spool is to meet the hang in the middle of its work.
    (of_far,) = until(lambda: remote_guards(daemon))
    guards = daemon.processes("spoold-guard")
    assert len(guards) == 2
    until(lambda: processes.descriptors(of_far) >= 10)  # it has taken up its spool
    os.kill(of_far, signal.SIGSTOP)
    (far / "far.sh").write_text(":")
    mount.hang()
    os.kill(of_far, signal.SIGCONT)
    bash(daemon, "for n in 1 2 3; do make $n > $S/task.sh; done")
    until(lambda: len([*daemon.spool.glob(".spoold-kept-*")]) == 2)
    assert daemon.processes("spoold-guard") == guards
    mount.thaw()
    daemon.stop()


def test_a_guard_whose_state_was_replaced_leaves_the_spool_to_the_next(daemon):
    daemon.start(HELD)
    old = guard_of(daemon)
    daemon.kill()
    os.kill(old, signal.SIGSTOP)  # so it does not see that its socket is ever missing
    daemon.state.rename(daemon.root / "away")
    daemon.state.mkdir()
    (daemon.state / "guard.sock").touch()
    os.kill(old, signal.SIGCONT)
    until(lambda: not processes.is_alive(old), timeout=30)  # it would linger for a minute


def test_a_guard_that_gets_a_spool_from_another_reports_the_writes_in_between(make_daemon):
    first, second = make_daemon(), make_daemon()
    first.start(HELD)
    second.start(f'spool = "{first.spool}"\n{HELD}')
    # If the guard is stopped for too long it dies, and no other may be started before the writes.
    second.process.send_signal(signal.SIGSTOP)
    stall(guard := guard_of(second))
    first.stop()
    bash(first, "make lost > $S/task.sh; make last > $S/task.sh")
    os.kill(guard, signal.SIGCONT)
    second.process.send_signal(signal.SIGCONT)
    until(lambda: any(first.spool.glob(".*lost-scripts")) or rejected(second))


def test_a_spool_stays_guarded_while_its_queue_is_renamed(daemon):
    spool = f'spool = "{daemon.root}/renamed"\n'
    daemon.start(f"{HELD}[queues.old]\n{spool}")
    (script := daemon.root / "renamed/task.sh").write_text(daemon.mark("first"))
    with open(script, "r+") as file:  # until the close, only the guard's memory has the first
        daemon.reload(f"settle = 0.01\n[queues.new]\n{spool}")
        file.write(daemon.mark("second"))
    daemon.wait()
    assert sorted(daemon.trace()) == ["first", "second"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2], ids=str)
def test_a_lapse_just_before_the_daemon_exits_is_reported_by_the_next(daemon, number):
    daemon.start(HELD)
    daemon.process.send_signal(signal.SIGSTOP)  # so that it has no time for its own check
    stall(guard_of(daemon))
    bash(daemon, "make lost > a; make kept > b; mv a $S/task.sh; mv b $S/task.sh")
    daemon.process.send_signal(number)
    daemon.stop(signal.SIGCONT)
    daemon.start('settle = "10ms"').wait(status=1)
    assert daemon.states() == {"lost-scripts": "rejected", "task.sh": "succeeded"}


def test_a_guard_that_is_relieved_first_counts_the_renames_that_were_one_event(daemon):
    daemon.start(HELD)
    guard = guard_of(daemon)
    bash(daemon, "for word in a b c; do make $word > $word; done")
    daemon.kill()
    with channel.connect(f"{daemon.state}/guard.sock") as successor:
        stall(guard)
        for word in "abc":
            (daemon.scratch / word).rename(daemon.spool / "task.sh")
        successor.send(orders.QUIT)
        os.kill(guard, signal.SIGCONT)
        until(lambda: not processes.is_alive(guard))
    daemon.start('settle = "10ms"').wait(status=1)
    assert (daemon.trace(), rejected(daemon)) == (["c"], ["task.sh"] * 2)


def test_a_rename_from_outside_that_hides_behind_one_within_loses_no_script(daemon):
    daemon.start(HELD)
    guard = guard_of(daemon)
    bash(daemon, "make within > $S/.draft; make outside > outside")
    stall(guard)  # so that inotify merges the two arrivals
    (daemon.spool / ".draft").rename(daemon.spool / "task.sh")
    (daemon.scratch / "outside").rename(daemon.spool / "task.sh")
    os.kill(guard, signal.SIGCONT)
    bash(daemon, "make written > $S/task.sh; make last > $S/task.sh")
    take_all(daemon)
    assert daemon.trace() == ["within", "outside", "written", "last"]


def test_a_guard_can_tell_the_opens_of_another_guard_from_those_of_users(tmp_path):
    (tmp_path / "task.sh").touch()
    fanotify = kernel.Fanotify()
    with fs.open_path(tmp_path) as spool, fs.Directory(fanotify.add(spool)) as bypass:
        os.close(fanotify.fd)  # or our own open would wait for us
        for directory in spool, bypass:
            with open(os.open("task.sh", os.O_RDONLY, dir_fd=directory)) as file:
                assert kernel.came_through_bypass(file.fileno()) == (directory == bypass)
