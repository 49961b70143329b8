"""A task's processes and its output: nothing leaks, and nothing is cut short."""

import os
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.rigs import needs, processes
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def pid_from(daemon, name):
    path = daemon.scratch / name
    return int(until(lambda: path.exists() and path.read_text()))


def test_a_task_that_kills_itself_frees_its_slot(daemon):
    daemon.start("slots = 1")
    daemon.submit("kill -KILL $$")
    daemon.wait(daemon.submit(":"))
    task = daemon.show(1)
    assert (task["state"], task["signal"], task["exit_code"]) == ("failed", 9, None)
    assert "SIGKILL" in task["reason"]


def test_a_task_that_signals_its_group_harms_no_runner(daemon):
    daemon.start("slots = 1")
    daemon.wait(daemon.submit("kill -KILL 0"), status=1)
    assert daemon.show(1)["state"] == "failed"


@pytest.mark.parametrize("how", ["cancelled", "timed-out"])
def test_the_whole_tree_ends_though_it_ignores_term(daemon, how):
    daemon.start("kill_after = 0.1")
    script = "trap '' TERM; (setsid env -i sleep 600 & echo $! > child); echo $$ > main; sleep 600"
    daemon.submit(script, *["--timeout", "2"] * (how == "timed-out"))
    pids = [pid_from(daemon, "child"), pid_from(daemon, "main")]
    if how == "cancelled":
        daemon.run("cancel", 1)
    daemon.wait(1, status=1)
    assert daemon.show(1)["state"] == how
    assert not any(map(processes.is_alive, pids))


def test_a_background_job_holds_the_slot_and_the_main_process_gives_the_result(daemon):
    daemon.start("slots = 1")
    daemon.submit(f"({daemon.traced('a', daemon.gate())}; exit 9) >/dev/null 2>&1 & echo $$ > main")
    daemon.submit(daemon.traced("b"))
    main = pid_from(daemon, "main")
    until(lambda: not processes.is_alive(main))
    assert [task["state"] for task in daemon.tasks()] == ["running", "queued"]
    daemon.open()
    daemon.wait()
    assert daemon.trace() == ["+a", "-a", "+b", "-b"]


def test_a_detached_child_outlives_its_task_and_can_still_write(daemon):
    daemon.start("slots = 1\nkill_after = 0")
    daemon.submit(f"setsid bash -c '{daemon.gate()}; echo late && {daemon.mark('wrote')}' &")
    daemon.wait(1)
    daemon.wait(daemon.submit("sleep 600", "--timeout", "0.1"), status=1)  # not its tree
    assert daemon.stop() == 0
    daemon.open()
    daemon.until_marked("wrote")
    until(lambda: not daemon.processes())
    assert daemon.log(1) == "late\n"
    assert not os.listdir(daemon.state / "work")


def test_a_retry_never_overlaps_an_attempt_whose_runner_was_killed(daemon):
    daemon.start("slots = 1")
    script = f"""
        exec 9> lock; flock --nonblock 9 || {daemon.mark("overlap")}
        [ $SPOOLD_ATTEMPT = 2 ] && exit
        env -i sleep 600 &
        (setsid sleep 600 &)
        echo $PPID > runner; wait
    """
    daemon.submit(script, "--retries", "1", "--retry-delay", "0")
    os.kill(pid_from(daemon, "runner"), signal.SIGKILL)
    daemon.wait(1)
    assert daemon.trace() == []
    first = daemon.show(1)["history"][0]
    assert (first["state"], "runner was killed" in first["reason"]) == ("interrupted", True)


def test_a_killed_fork_server_is_replaced(daemon):
    daemon.start()
    (server,) = until(lambda: daemon.processes("spoold-forksrv"))
    os.kill(server, signal.SIGKILL)
    daemon.wait(daemon.submit(":"))


def test_a_task_that_reads_stdin_sees_its_end(daemon):
    daemon.start()
    assert daemon.run("submit", "--wait", "--", "wc", "-c", input="mine").stdout == "0\n"


def test_endless_output_keeps_its_head_and_tail(daemon):
    daemon.start('max_output = "64K"')
    daemon.wait(daemon.submit("seq 1000000; seq 10 >&2"))
    done = daemon.run("log", 1)
    head, mark, tail = done.stdout.partition(" of output left out]\n")
    assert head.startswith("1\n2\n3\n") and mark and tail.endswith("999999\n1000000\n")
    assert 40_000 < len(done.stdout) <= 65536
    assert sum(path.stat().st_size for path in daemon.state.glob("output/*/1/1/stdout*")) <= 65536
    assert done.stderr.split() == [str(number) for number in range(1, 11)]


def test_many_tasks_leave_no_zombie_descriptor_or_file(daemon):
    def descriptors():
        runner = daemon.processes("spoold-runner")
        return [processes.descriptors(pid) for pid in (daemon.process.pid, *runner)]

    daemon.start("slots = 1")
    daemon.wait(daemon.submit("echo warm"))
    before = [number + 2 for number in descriptors()]  # a few are opened on first use, and kept
    for number in range(200):
        script = "#!/nowhere\n" if number == 100 else 'echo x; echo litter > "$0.tmp"'
        daemon.drop(f"{number}.sh", script)
    daemon.wait(status=1)

    assert daemon.counts()["succeeded"] == 200
    until(lambda: all(now <= then for now, then in zip(descriptors(), before, strict=True)))
    ours = {str(pid) for pid in daemon.processes()}
    stats = map(processes.stat, processes.every_pid())
    assert not [stat for stat in stats if stat and stat[0] == "Z" and stat[1] in ours]
    assert daemon.stop() == 0
    assert not os.listdir(daemon.state / "work")


@pytest.fixture
def small_cgroup():
    """A memory cgroup of the test's own."""
    version_1 = Path("/sys/fs/cgroup/memory")
    group = (version_1 if version_1.is_dir() else version_1.parent) / f"spoold-{os.getpid()}"
    group.mkdir()
    limit = "memory.limit_in_bytes" if version_1.is_dir() else "memory.max"
    (group / limit).write_text(str(32 << 20))
    yield group
    until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


@pytest.mark.root
@pytest.mark.rig
def test_a_task_that_the_kernel_killed_for_memory_says_so(small_cgroup, daemon):
    daemon.start("slots = 1")
    daemon.submit(f"echo $$ > {small_cgroup}/cgroup.procs; exec tail /dev/zero")
    assert "for lack of memory" in daemon.wait(1, status=1).stderr
    daemon.wait(daemon.submit(":"))


def test_a_background_job_that_holds_the_slot_is_named(daemon):
    daemon.start()
    daemon.submit("sleep 600 & echo $! > job")
    name = f"process {pid_from(daemon, 'job')} (sleep)"
    until(lambda: name in daemon.run("show", 1).stdout)
    assert name in daemon.run("status").stdout


@pytest.mark.parametrize(
    "start",
    [
        "nohup sleep 600 >/dev/null 2>&1 &",
        "nohup sleep 600 2>&1 | cat | cat >/dev/null &",
        "nohup env --default-signal sh -c 'touch up; exec sleep 600' & until [ -e up ]; do :; done",
    ],
    ids=["plain", "with a logger", "that handles HUP"],
)
def test_a_server_under_nohup_ends_the_task_and_goes_on(daemon, start):
    daemon.start()
    daemon.wait(daemon.submit(start))
    until(lambda: daemon.processes("sleep"))


@pytest.mark.rig
def test_an_ssh_with_control_persist_and_a_jump_host_ends_the_task(daemon):
    needs.root()
    needs.tools("ssh", "sshd", "ssh-keygen", "unshare")
    home = daemon.scratch
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", home / "key"], check=True)
    (home / "sshd").write_text(
        f"HostKey {home}/key\nAuthorizedKeysFile {home}/key.pub\nStrictModes no\nPidFile none\n"
    )
    (home / "ssh").write_text(
        f"HostName 127.0.0.1\nIdentityFile {home}/key\nStrictHostKeyChecking no\n"
        "ConnectionAttempts 60\nUserKnownHostsFile /dev/null\n"
        "Host far\nProxyJump near\nControlMaster auto\n"
        f"ControlPath {home}/master\nControlPersist 10m\n"
    )
    # Both run in a network of their own, where the only host is the test's sshd.
    setup = (
        "ip link set lo up; mount -t tmpfs none /run; mkdir /run/sshd; "
        f'setpriv --pdeathsig TERM /usr/sbin/sshd -D -f {home}/sshd & exec "$@"'
    )
    daemon.start(wrapper=["unshare", "--net", "--mount", "sh", "-ec", setup, "sh"])
    daemon.wait(daemon.submit("ssh -F ssh far echo there"))
    assert daemon.log(1) == "there\n"
    daemon.wait(daemon.submit("ssh -F ssh -O check far && ssh -F ssh -O exit far"))


def stopped_runner(daemon, *flags):
    daemon.submit("echo $PPID > runner; sleep 600", *flags)
    os.kill(runner := pid_from(daemon, "runner"), signal.SIGSTOP)
    until(lambda: processes.stat(runner)[0] == "T")


def test_a_stopped_runner_holds_up_no_timeout_cancel_or_stop(daemon):
    daemon.start("slots = 1\nstop_timeout = 0")
    stopped_runner(daemon, "--timeout", "2")
    assert "timed-out" in daemon.wait(1, status=1).stderr
    for end in (lambda: daemon.run("cancel", 2), lambda: daemon.restart(signal.SIGTERM)):
        (daemon.scratch / "runner").unlink()
        stopped_runner(daemon)
        end()
    daemon.wait(status=1)
    assert [task["state"] for task in daemon.tasks()] == ["timed-out", "cancelled", "interrupted"]
    assert not daemon.processes("sleep")


def test_a_stopped_fork_server_or_idle_runner_holds_up_no_start(daemon):
    daemon.start("slots = 1")
    for name in "spoold-forksrv", "spoold-runner":
        os.kill(until(partial(daemon.processes, name))[0], signal.SIGSTOP)
        daemon.wait(daemon.submit(":"))
    assert daemon.stop() == 0


@pytest.fixture
def freezer():
    """A cgroup of the test's own. In version 1, what is frozen in it cannot even be killed."""
    needs.root()
    group = Path(f"/sys/fs/cgroup/freezer/spoold-{os.getpid()}")
    if not group.parent.is_dir():
        pytest.skip("needs the freezer of cgroup version 1")
    group.mkdir()
    (group / "freezer.state").write_text("FROZEN")
    yield group
    (group / "freezer.state").write_text("THAWED")
    until(lambda: not (group / "cgroup.procs").read_text())
    group.rmdir()


@pytest.mark.rig
def test_a_runner_that_hangs_and_a_process_that_cannot_be_killed_lose_no_slot(daemon, freezer):
    daemon.start("slots = 2\nkill_after = 0")
    for victim in "$PPID", "$$":
        daemon.submit(f"echo {victim} > {freezer}/cgroup.procs; sleep 600")
    until(lambda: len((freezer / "cgroup.procs").read_text().split()) == 2)
    daemon.run("cancel", 1, 2)
    daemon.wait(status=1)
    hung, unkillable = daemon.tasks()
    assert hung["state"] == unkillable["state"] == "cancelled"
    assert "its runner did not answer" in hung["reason"]
    assert "(bash) could not be killed" in unkillable["reason"]
    daemon.wait(daemon.submit(":"))


def test_a_task_has_its_submitters_limits_and_the_next_has_its_own(daemon):
    daemon.start("slots = 1")
    report = "submit --wait -- bash -c 'ulimit -Sn; ulimit -Hn; ulimit -t'"
    for limits in "ulimit -Sn 500", "ulimit -n 400 -t 900", ":":
        script = f"{limits}; ulimit -Sn; ulimit -Hn; ulimit -t; spoold {report}"
        said = subprocess.check_output(["bash", "-ec", script], env=daemon.env).split()
        assert said[:3] == said[3:]


def test_a_script_reads_the_stdin_that_was_submitted_with_it(daemon):
    daemon.start()
    (daemon.scratch / "job.sh").write_text("tr a-z A-Z")
    assert daemon.run("submit", "--wait", "--stdin", "job.sh", input="mine").stdout == "MINE"
