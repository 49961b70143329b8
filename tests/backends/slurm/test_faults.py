"""Whatever fails, a task is neither lost nor run twice, and its record tells the truth."""

import os
import shutil
import signal
import time
from datetime import datetime
from itertools import pairwise

import pytest

from tests.rigs import needs
from tests.rigs.slurm import intercept, is_tidy
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]

SLURM = 'backend = "slurm"\nslots = 4\n'
BESIDE = '[queues.near]\nbackend = "local"\n'
QUICK_TO_GIVE_UP = "MessageTimeout=3"


def assert_ran_once(daemon, cluster):
    daemon.wait(1)
    until(lambda: not cluster.jobs() and is_tidy(daemon))
    assert daemon.trace().count("ran") == 1
    assert daemon.show(1)["attempts"] == 1


def troubles(daemon):
    return " ".join(daemon.json("status")["troubles"])


def first_time(daemon, script):
    return f"mkdir {daemon.scratch}/once 2>/dev/null || {{ real; exit; }}; {script}"


# The daemon


@pytest.mark.parametrize("script", ["kill -KILL $PPID", "real; kill -KILL $PPID"])
def test_a_daemon_killed_before_or_after_sbatch_runs_the_task_once(daemon, cluster, script):
    intercept(daemon, "sbatch", first_time(daemon, f"{daemon.gate()}; {script}"))
    daemon.start(SLURM).submit(daemon.mark("ran"))
    daemon.open()
    daemon.process.wait(PATIENCE)
    daemon.start()
    assert_ran_once(daemon, cluster)


def test_a_dead_daemons_sbatch_that_gets_through_late_runs_nothing(daemon, cluster):
    late = f"{daemon.mark('asked')}; {daemon.gate()}; real > {daemon.scratch}/id"
    intercept(daemon, "sbatch", first_time(daemon, f"{late}; {daemon.mark('made')}"))
    # The first job's folder then stays, so that only its ticket keeps it from running.
    intercept(daemon, "scancel", f"{daemon.mark('given-up')}; {daemon.gate('end')}; real")
    daemon.start(SLURM).submit(daemon.mark("ran"))
    daemon.until_marked("asked")
    daemon.restart(signal.SIGKILL)
    daemon.until_marked("given-up")
    daemon.open()
    daemon.until_marked("made")
    until(lambda: (daemon.scratch / "id").read_text().strip() in cluster.jobs(states="failed"))
    assert "ran" not in daemon.trace()
    daemon.open("end")
    assert_ran_once(daemon, cluster)


def test_a_stop_leaves_jobs_running_and_the_next_daemon_adopts_them(daemon, cluster):
    daemon.start(SLURM)
    daemon.submit(f"{daemon.mark('ran')}; {daemon.gate()}; echo out")
    daemon.submit(f"{daemon.mark('too')}; sleep 600")
    daemon.until_marked("ran", "too")
    assert daemon.stop(signal.SIGINT) == 0
    assert cluster.jobs("%T") == ["RUNNING"] * 2
    daemon.start("")  # the queue has become a local one
    daemon.run("cancel", 2)
    daemon.open()
    assert_ran_once(daemon, cluster)
    assert (daemon.log(1), daemon.show(2)["state"]) == ("out\n", "cancelled")


def test_a_job_whose_receipt_was_deleted_is_ended_and_not_run_again(daemon, cluster):
    daemon.start(SLURM).submit(f"{daemon.mark('ran')}; sleep 600")
    daemon.until_marked("ran")
    daemon.kill()
    shutil.rmtree(daemon.state / "handles")
    daemon.start().wait(status=1)
    until(lambda: not cluster.jobs() and is_tidy(daemon))
    assert (daemon.show(1)["state"], daemon.trace()) == ("interrupted", ["ran"])


def test_a_daemon_killed_while_it_tidies_up_leaves_that_to_the_next(daemon, cluster):
    intercept(daemon, "scancel", first_time(daemon, f"{daemon.gate()}; kill -KILL $PPID"))
    daemon.start(f'{SLURM}[slurm]\npartition = "closed"').submit(":")
    until(cluster.jobs)
    daemon.run("cancel", 1)
    daemon.wait(status=1)
    daemon.open()
    daemon.process.wait(PATIENCE)
    assert cluster.jobs() and not is_tidy(daemon)
    daemon.start()
    until(lambda: not cluster.jobs() and is_tidy(daemon))


# The controller


def test_an_sbatch_that_times_out_runs_the_task_once_and_holds_up_nothing(daemon, make_cluster):
    (cluster := make_cluster(QUICK_TO_GIVE_UP)).admit(daemon)
    intercept(daemon, "sbatch", first_time(daemon, f"{daemon.gate()}; real"))
    daemon.start(SLURM + BESIDE).submit(daemon.mark("ran"))
    daemon.wait(daemon.submit(":", "--queue", "near"))
    cluster.signal("controller", signal.SIGSTOP)
    daemon.open()
    until(lambda: "timed out" in daemon.show(1)["backend"].get("slurm", ""))
    cluster.signal("controller", signal.SIGCONT)
    assert_ran_once(daemon, cluster)


def test_tasks_wait_out_a_controller_that_is_down(daemon, make_cluster):
    (cluster := make_cluster(QUICK_TO_GIVE_UP)).admit(daemon)
    daemon.start(SLURM)
    for name in ("early", "late"):
        daemon.submit(daemon.traced(name, daemon.gate(name)))
    daemon.until_marked("+early", "+late")
    cluster.stop_controller()
    daemon.submit(daemon.traced("new"))
    until(lambda: "Unable to contact slurm controller" in troubles(daemon))
    daemon.open("early")
    daemon.wait(1)
    cluster.start_controller()
    daemon.open("late")
    daemon.wait()
    assert sorted(daemon.started()) == ["early", "late", "new"]
    until(lambda: not troubles(daemon))


def test_jobs_that_slurm_lost_are_interrupted_though_their_ids_are_used_again(daemon, make_cluster):
    (cluster := make_cluster(QUICK_TO_GIVE_UP)).admit(daemon)
    daemon.start(SLURM)
    daemon.submit(daemon.traced("running", "sleep 600"), "--cpu", 2)
    daemon.submit(daemon.traced("pending"), "--cpu", 50)
    until(lambda: daemon.started() and daemon.show(2)["backend"]["job"] == "2")
    cluster.kill("controller")
    for node in ("n1", "n2"):
        cluster.kill(node)
    shutil.rmtree(cluster.root / "state")
    cluster.start_controller()
    for _ in range(2):
        cluster.run("sbatch", "--hold", "--wrap=:")
    daemon.wait(status=1)
    assert [(task["state"], task["reason"]) for task in daemon.tasks()] == [
        ("interrupted", "Slurm job 1 is no longer known to Slurm, and left no result"),
        ("interrupted", "Slurm lost job 2 before it began"),
    ]
    until(lambda: is_tidy(daemon))
    assert (daemon.started(), sorted(cluster.jobs())) == (["running"], ["1", "2"])


def test_a_result_is_right_after_slurm_has_forgotten_the_job(daemon, make_cluster):
    (cluster := make_cluster()).admit(daemon)
    daemon.start(SLURM).submit(f"{daemon.mark('up')}; {daemon.gate()}; echo out; exit 7")
    daemon.until_marked("up")
    daemon.kill()
    daemon.open()
    until(lambda: cluster.jobs(states="failed"))
    cluster.stop_controller()
    cluster.start_controller("-c")
    assert cluster.jobs(states="all") == []
    daemon.start().wait(status=1)
    assert (daemon.show(1)["exit_code"], daemon.log(1)) == (7, "out\n")


def test_one_squeue_call_serves_all_jobs(daemon):
    calls = daemon.scratch / "calls"
    intercept(daemon, "squeue", f"cut -d' ' -f1 /proc/uptime >> {calls}; real")
    daemon.start(f'{SLURM}[slurm]\npartition = "closed"')
    for _ in range(4):
        daemon.submit(":")
    until(lambda: calls.exists() and len(calls.read_text().split()) >= 2)
    assert all(b - a > 1.9 for a, b in pairwise(map(float, calls.read_text().split())))


# The nodes


def test_a_job_whose_node_died_is_interrupted_and_not_run_again(daemon, make_cluster):
    (cluster := make_cluster()).admit(daemon)
    daemon.start(SLURM).submit(f"echo so far; {daemon.traced('$SLURMD_NODENAME', 'sleep 600')}")
    until(lambda: daemon.log(1))
    (node,) = until(daemon.started)
    cluster.kill(node)
    # As the controller does by itself after SlurmdTimeout.
    cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=dead")
    daemon.wait(status=1)
    task = daemon.show(1)
    assert (task["state"], task["reason"]) == ("interrupted", "Slurm job 1 was lost with its node")
    assert (daemon.log(1), daemon.started(), cluster.jobs()) == ("so far\n", [node], [])


def test_a_job_that_someone_cancels_in_slurm_is_interrupted(daemon, cluster):
    daemon.start(SLURM)
    daemon.submit(f"trap 'echo bye; exit 0' TERM; {daemon.mark('up')}; {daemon.gate()}")
    daemon.submit(":", "--cpu", 50)
    until(lambda: daemon.trace() and len(cluster.jobs()) == 2)
    until(lambda: daemon.show(2)["backend"]["job"] != "being submitted")
    cluster.run("scancel", *cluster.jobs())
    daemon.wait(status=1)
    for task in daemon.tasks():
        assert task["state"] == "interrupted" and "was cancelled in Slurm" in task["reason"]
    assert "bye" in daemon.log(1)


def test_a_directory_that_the_nodes_do_not_share_fails_the_task(daemon, cluster):
    daemon.start(f'{SLURM}[slurm]\ndirectory = "{cluster.unshared}"').submit(daemon.mark("ran"))
    daemon.wait(status=1)
    task = daemon.show(1)
    assert (task["state"], daemon.trace()) == ("failed", [])
    assert f"reach {cluster.unshared}" in task["reason"]


# The shared directory


@pytest.mark.parametrize("then", ["it answers", "the daemon is killed"])
def test_a_directory_that_hangs_holds_up_no_local_queue(daemon, cluster, then):
    needs.tools("strace")
    shared = daemon.state / "slurm"
    hang = ["strace", "-D", "-f", "-o/dev/null", "-P", shared, "--inject=all:delay_enter=600s"]
    daemon.start(SLURM + BESIDE, wrapper=hang).submit(daemon.mark("ran"))
    daemon.wait(daemon.submit(":", "--queue", "near"))
    assert daemon.show(1)["backend"] == {"job": "being submitted"}
    if then == "the daemon is killed":
        daemon.process.kill()
    os.kill(*daemon.processes("strace"), signal.SIGKILL)
    if then == "the daemon is killed":
        daemon.process.wait(PATIENCE)
        daemon.start()
    assert_ran_once(daemon, cluster)


def test_a_directory_that_is_away_is_waited_for(daemon, cluster):
    daemon.start(SLURM).submit(f"{daemon.mark('ran')}; {daemon.gate()}")
    daemon.until_marked("ran")
    daemon.kill()
    daemon.open()
    until(lambda: not cluster.jobs())
    ended_by = time.time()
    (daemon.state / "slurm").rename(daemon.state / "away")
    daemon.start()
    until(lambda: "No such file" in troubles(daemon))
    (daemon.state / "away").rename(daemon.state / "slurm")
    assert_ran_once(daemon, cluster)
    assert datetime.fromisoformat(daemon.show(1)["ended_at"]).timestamp() <= ended_by


def test_a_directory_that_others_can_write_is_refused(daemon):
    daemon.start(f'{SLURM}[slurm]\ndirectory = "{daemon.scratch}"').submit(":")
    daemon.wait(status=1)
    assert "can be written by other users" in daemon.show(1)["reason"]
    assert "can be written by other users" in daemon.run("check", status=78).stderr


# Refusals


def test_check_passes_a_good_queue_and_leaves_nothing(daemon, cluster):
    daemon.configure(f'{SLURM}user = "nobody"\nmemory = "100M"')
    daemon.run("check")
    assert "spoold-check" not in cluster.jobs("%j", "all")
    assert not (daemon.state / "slurm").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('[slurm]\npartition = "nope"', "invalid partition specified: nope"),
        ('[slurm]\nsbatch = "--nope"', "unrecognized option '--nope'"),
        ('memory = "1T"', "Requested node configuration is not available"),
    ],
)
def test_a_refused_request_gives_slurms_own_words(daemon, setting, message):
    daemon.start(SLURM + setting).submit(":")
    daemon.wait(status=1)
    task = daemon.show(1)
    assert task["state"] == "failed" and message in task["reason"]
    assert message in daemon.run("check", status=78).stderr
    until(lambda: is_tidy(daemon))


def test_a_missing_sbatch_is_named(daemon):
    daemon.env["PATH"] = str(daemon.scratch)
    daemon.start(SLURM).submit(":")
    daemon.wait(status=1)
    assert daemon.show(1)["reason"] == "it could not start: sbatch: No such file or directory"
    assert "needs sbatch" in daemon.run("check", status=78).stderr
    until(lambda: is_tidy(daemon))
