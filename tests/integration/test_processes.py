"""A task's processes and its output: nothing leaks, and nothing is cut short."""

import os
import signal
from pathlib import Path

import pytest

from tests.rigs import processes
from tests.rigs.waiting import until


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
    before = descriptors()
    for number in range(200):
        script = "#!/nowhere\n" if number == 100 else 'echo x; echo litter > "$0.tmp"'
        daemon.drop(f"{number}.sh", script)
    daemon.wait(status=1)

    assert daemon.counts()["succeeded"] == 200
    until(lambda: all(now <= then for now, then in zip(descriptors(), before, strict=True)))
    ours = {str(pid) for pid in daemon.processes()}
    stats = map(processes.stat, processes.every_pid())
    assert not [stat for stat in stats if stat and stat[0] == "Z" and stat[1] in ours]
    until(lambda: not os.listdir(daemon.state / "work"))  # cleared after the report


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
