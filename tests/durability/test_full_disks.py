"""A disk that is full, fails or forbids execution. The journal lies on another."""

import os
import shutil
import signal
import socket

import pytest

from spoold.protocol.queries import Status
from tests.rigs.tracer import Tracer
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]

CONFIG = "slots = 1\nsettle = 0.01"
FULL = ("disk is full", "No space left")


@pytest.fixture
def state_disk(daemon, make_disk):
    disk = make_disk()
    disk.hold(daemon.state)
    return disk


def troubles(daemon):
    return " ".join(daemon.ask(Status())["troubles"])


def until_it_says(daemon, *words):
    """In `status` and in the journal, and without having exited."""

    def says(text):
        return any(word in text for word in words)

    until(lambda: says(troubles(daemon)) and says(daemon.journal()))
    assert says(" ".join(daemon.run("status", status=None).stdout.split()))


def until_all_is_well(daemon, starts=1):
    until(lambda: not troubles(daemon))
    assert daemon.journal().count(" is ready: ") == starts


def results(daemon):
    return [(task["state"], task["exit_code"], task["attempts"]) for task in daemon.tasks()]


@pytest.mark.parametrize("crash", [False, True], ids=["daemon-lives", "daemon-dies"])
def test_a_task_that_ends_on_a_full_disk_keeps_its_result(daemon, state_disk, crash):
    daemon.start(CONFIG)
    daemon.submit(daemon.traced("a", daemon.gate()) + "; exit 7")
    daemon.submit(daemon.traced("b"))
    daemon.until_marked("+a")
    state_disk.fill()
    daemon.open()
    until_it_says(daemon, *FULL)
    assert [state for state, *_ in results(daemon)] == ["running", "queued"]
    if crash:
        daemon.kill()
        errors = daemon.journal().count("error: ")
        daemon.launch()
        until(lambda: daemon.journal().count("error: ") > errors)
    state_disk.make_room()
    until(lambda: "-b" in daemon.trace())
    daemon.wait(status=1)
    assert results(daemon) == [("failed", 7, 1), ("succeeded", 0, 1)]
    assert daemon.trace() == ["+a", "-a", "+b", "-b"]
    until_all_is_well(daemon, starts=1 + crash)


def test_a_task_outlives_the_loss_of_its_output_and_the_loss_is_told(daemon, state_disk):
    daemon.start(CONFIG)
    task = daemon.submit("set -e; " + daemon.traced("a", f"{daemon.gate()}; seq 200000"))
    daemon.until_marked("+a")
    state_disk.fill()
    daemon.open()
    until_it_says(daemon, *FULL)
    state_disk.make_room()
    daemon.wait(task)
    assert "could not be kept: No space left" in daemon.show(task)["history"][0]["note"]
    until(lambda: "could not be kept" in daemon.journal())


def test_files_that_arrive_while_the_state_is_full_run_once_there_is_room(daemon, state_disk):
    daemon.start(CONFIG)
    state_disk.fill()
    daemon.drop("a.sh", daemon.traced("a"))
    daemon.drop("b.tasks", daemon.traced("b"))
    daemon.drop("c.csv", "not a script")
    until_it_says(daemon, *FULL)
    assert daemon.json("status")["queues"][0]["dropped"] == 3
    assert daemon.tasks() == daemon.trace() == []
    state_disk.make_room()
    daemon.wait(status=1)
    assert sorted(daemon.started()) == ["a", "b"]
    assert sorted(daemon.states().values()) == ["rejected", "succeeded", "succeeded"]
    until_all_is_well(daemon)


def test_a_submit_to_a_full_disk_prints_no_id_and_never_runs(daemon, state_disk):
    daemon.start(CONFIG)
    state_disk.fill()
    refused = daemon.run("submit", "-", input=daemon.traced("refused"), status=1)
    assert not refused.stdout and "Make room" in refused.stderr
    until_it_says(daemon, *FULL)
    state_disk.make_room()
    daemon.wait(daemon.submit(daemon.traced("accepted")))
    daemon.restart(signal.SIGKILL)
    assert daemon.started() == ["accepted"] and len(daemon.tasks()) == 1


def test_a_script_that_there_is_no_room_to_copy_stays_queued(daemon, state_disk):
    daemon.start(CONFIG)
    daemon.run("pause")
    daemon.submit(daemon.traced("a") + "\n" + "#" * (2 << 20))
    (spare := state_disk.path / "spare").write_bytes(bytes(1 << 20))
    state_disk.fill()
    spare.unlink()
    for inode in sorted(state_disk.path.glob("ballast/inode-*"))[:20]:
        inode.unlink()
    state_disk.sync()
    daemon.run("resume")
    until_it_says(daemon, "They stay queued")
    assert daemon.trace() == []
    state_disk.make_room()
    daemon.wait()
    assert results(daemon) == [("succeeded", 0, 1)]


def test_tasks_can_be_cancelled_and_pruned_on_a_full_disk(daemon, state_disk):
    daemon.start(CONFIG)
    daemon.wait(ended := daemon.submit("true"))
    running, queued = (daemon.submit(f"{daemon.mark('a')}; sleep 600") for _ in range(2))
    daemon.until_marked("a")
    state_disk.fill()
    daemon.run("cancel", running, queued)
    daemon.until_count("cancelled", 2)
    state_disk.fill()
    assert daemon.run("prune", ended).stdout == "1 record removed\n"


@pytest.mark.parametrize("total", ["", 'max_output_total = "1G"'], ids=["default", "too-high"])
def test_a_task_that_prints_without_end_leaves_room_for_the_state(daemon, state_disk, total):
    daemon.start(f"slots = 2\n{total}")
    endless = daemon.submit(f"yes | head -c 50M; {daemon.mark('much')}; exec yes")
    daemon.until_marked("much")
    assert daemon.run("submit", "--wait", "--", "seq", 9).stdout.split() == [*"123456789"]
    assert shutil.disk_usage(state_disk.path).free > 4 << 20
    daemon.run("cancel", endless)
    daemon.wait(endless, status=1)
    note = daemon.show(endless)["history"][0]["note"]
    assert ("no space for more" if total else "max_output_total") in note
    assert daemon.log(endless).count("left out") == 1 and not troubles(daemon)
    relayed = daemon.run("submit", "--wait", "--", "head", "-c", "30M", "/dev/zero", text=False)
    assert len(relayed.stdout) == 30 << 20


def test_a_submitter_whose_output_is_lost_on_a_full_disk_fails_with_the_cause(daemon, state_disk):
    daemon.start(CONFIG)
    script = f"echo first; {daemon.gate()}; seq 200000"
    submitter = daemon.begin("submit", "--wait", "--", "sh", "-c", script)
    assert submitter.stdout.readline() == "first\n"
    state_disk.fill()
    daemon.open()
    until_it_says(daemon, "Results are kept")
    until_it_says(daemon, "no output is kept")
    state_disk.make_room()
    assert "could not be kept: No space left" in submitter.communicate(timeout=PATIENCE)[1]
    assert submitter.returncode == 1
    assert "No space left" in daemon.run("log", 1, status=1).stderr


def test_a_running_task_is_ended_by_cancel_even_when_the_reserve_is_spent(daemon, state_disk):
    daemon.start(CONFIG)
    task = daemon.submit(f"trap '{daemon.mark('term')}' TERM; {daemon.mark('a')}; sleep 600 & wait")
    queued = daemon.submit("true")
    daemon.until_marked("a")
    state_disk.fill()
    os.truncate(daemon.state / "spoold.db.reserve", 0)
    state_disk.sync()
    state_disk.fill()
    assert "What was running is ended" in daemon.run("cancel", task, queued, status=1).stderr
    daemon.until_marked("term")
    state_disk.make_room()
    daemon.until_count("cancelled", 1)


def test_prune_makes_room_on_a_disk_that_is_full_of_output(daemon, state_disk):
    daemon.start(f'{CONFIG}\nmax_output_total = "8M"')
    daemon.wait(daemon.submit("head -c 4M /dev/zero"))
    state_disk.fill()
    daemon.run("prune", "--older-than=0")
    state_disk.sync()
    daemon.wait(daemon.submit("true"))


def test_a_daemon_that_waits_to_start_says_why_and_holds_up_no_start_or_stop(daemon, state_disk):
    daemon.start(CONFIG).stop()
    state_disk.fill()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(daemon.root / "notify"))
        systemd.settimeout(PATIENCE)
        daemon.launch(env=daemon.env | {"NOTIFY_SOCKET": address})
        assert systemd.recv(4096).startswith(b"STATUS=waiting: ")
        assert systemd.recv(4096) == b"READY=1"
    assert "starts once it can write" in daemon.journal()
    done = daemon.run("status", status=None)
    assert "Make room" in done.stdout + done.stderr
    assert daemon.stop() == 0


@pytest.mark.parametrize("first", [True, False], ids=["first-start", "later-start"])
@pytest.mark.parametrize("place", ["state", "run", "spool.d"])
def test_a_daemon_that_starts_on_a_full_disk_waits_for_room(daemon, make_disk, place, first):
    disk = make_disk()
    disk.hold(daemon.root / place)
    if not first:
        daemon.start(CONFIG).stop()
    daemon.configure(f"{CONFIG}\n[queues.new]")
    disk.fill()
    process = daemon.launch()
    until(lambda: any(word in daemon.journal() for word in ("error: ", "spoold: ")))
    disk.make_room()

    def while_it_lives(condition):
        until(lambda: process.poll() is not None or condition())
        assert process.poll() is None, daemon.journal()

    while_it_lives((daemon.root / "spool.d/new").exists)
    daemon.drop("a.sh", daemon.traced("a"), queue="new")
    while_it_lives(lambda: "-a" in daemon.trace())


def test_a_full_spool_keeps_its_files_and_holds_up_no_submit(daemon, make_disk):
    disk = make_disk()
    disk.hold(daemon.spool)
    daemon.start(CONFIG)
    draft = daemon.drop(".a.sh", daemon.traced("a"))
    disk.fill()
    draft.rename(daemon.spool / "a.sh")
    until_it_says(daemon, "No space left")
    daemon.wait(daemon.submit(daemon.traced("b")))
    assert os.listdir(daemon.spool) == ["a.sh"]
    disk.make_room()
    daemon.wait()
    assert daemon.started() == ["b", "a"]
    until_all_is_well(daemon)


@pytest.mark.parametrize("call", ["pwrite64", "fdatasync", "fsync"])
def test_nothing_is_lost_or_repeated_while_a_disk_gives_errors(daemon, call):
    daemon.start(CONFIG)
    daemon.submit(daemon.traced("a", daemon.gate()) + "; exit 7")
    daemon.until_marked("+a")
    with Tracer(daemon.process.pid, call, fail=call):
        daemon.drop("b.sh", daemon.traced("b"))
        daemon.open()
        until_it_says(daemon, "I/O error", "Input/output error")
        assert daemon.started() == ["a"]
    daemon.wait(status=1)
    assert results(daemon) == [("failed", 7, 1), ("succeeded", 0, 1)]
    assert daemon.started() == ["a", "b"]
    until_all_is_well(daemon)


def test_a_task_whose_start_cannot_be_recorded_by_its_runner_stays_queued(daemon):
    daemon.start(CONFIG)
    (server,) = until(lambda: daemon.processes("spoold-forksrv"))
    with Tracer(server, "pwrite64", fail="pwrite64", children=True):
        daemon.submit(daemon.traced("a"))
        until_it_says(daemon, "Input/output error. They stay queued")
        assert daemon.trace() == []
    daemon.wait()
    assert results(daemon) == [("succeeded", 0, 1)] and daemon.started() == ["a"]


@pytest.mark.parametrize("user", ["root", "backup"])
def test_scripts_and_programs_run_though_spool_and_state_are_noexec(daemon, make_disk, user):
    disk = make_disk(options="noexec")
    disk.hold(daemon.state)
    daemon.spool = disk.path / "spool"
    daemon.start(f'{CONFIG}\nspool = "{daemon.spool}"\nuser = "{user}"')
    daemon.drop("script", "#!/bin/sh\nwhoami")
    shutil.copy(shutil.which("whoami"), daemon.spool / "program")
    daemon.wait("script", "program")
    assert daemon.log("script") == daemon.log("program") == f"{user}\n"


def test_systemctl_start_and_stop_return_on_a_full_disk(make_box, bundle):
    box = make_box().install(bundle)
    box.run("""
        systemctl stop spoold
        mount -t tmpfs -o size=16m,mode=711 tmpfs /var/lib/spoold
        cat /dev/zero > /var/lib/spoold/ballast || true
        systemctl start spoold; systemctl stop spoold; systemctl start spoold
    """)
    assert "waiting: " in box.run("systemctl show -p StatusText spoold")
    box.run("rm /var/lib/spoold/ballast")
    until(lambda: "served" in box.run("spoold submit --wait -- echo served", status=None))

    box.run("systemctl stop spoold; cat /dev/zero > /var/lib/spoold/ballast || true")
    box.run("systemctl start spoold")  # on the state's reserve
    until(lambda: "1 record removed" in box.run("spoold prune --older-than 0", status=None))
