"""A task on Slurm is the task that it would be on the host."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.rigs import processes, self_aware
from tests.rigs.slurm import NODES, intercept, is_tidy
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]

SLURM = 'backend = "slurm"\nslots = 10\n'
EXAMPLES = Path(__file__).parents[3] / "examples"


def outcome(task):
    return task["state"], task["exit_code"], task["signal"]


def test_the_rolling_window_fills_both_nodes_and_no_more_than_its_slots(daemon, cluster):
    daemon.start('backend = "slurm"\nslots = 6')
    for number in range(1, 13):
        body = daemon.traced(number, daemon.gate(f"gate{number}"))
        daemon.drop(f"{number}.sh", f"{body}; echo {number} $SLURMD_NODENAME; exit {number % 3}")
    until(lambda: len(daemon.started()) == 6)
    assert sorted(map(int, daemon.started())) == [1, 2, 3, 4, 5, 6]
    assert len(cluster.jobs()) == 6
    daemon.open("gate4")
    daemon.until_marked("+7")
    assert daemon.trace()[6:] == ["-4", "+7"]
    for number in range(1, 13):
        daemon.open(f"gate{number}")
    daemon.wait(status=1)
    assert daemon.peak() == 6
    assert [task["exit_code"] for task in daemon.tasks()] == [n % 3 for n in range(1, 13)]
    numbers, nodes = zip(*(daemon.log(n).split() for n in range(1, 13)), strict=True)
    assert [*map(int, numbers)] == [*range(1, 13)]
    assert set(nodes) == set(NODES)
    until(lambda: is_tidy(daemon))


def test_the_second_stage_begins_when_all_the_first_has_ended(daemon):
    daemon.start('backend = "slurm"\nslots = 4\n[slurm]\nsbatch = "--cpus-per-task=2"')
    shipped = (EXAMPLES / "two-stages/stages.tasks").read_text().splitlines()[1:]
    lines = [*shipped[:6], "wait", *shipped[-5:-2]]
    where = "; echo $SLURMD_NODENAME"
    batch = daemon.scratch / "stages.tasks"
    batch.write_text("".join(f"{line}{where * (line != 'wait')}\n" for line in lines))
    daemon.wait(daemon.run("submit", "--env", "SLEEP=1", batch).stdout.strip())
    logs = [daemon.log(task["id"]).splitlines() for task in daemon.tasks()]
    names = ["1.1", "1.2", "1.3", "1.4", "1.5", "1.6", "2.1", "2.2", "2.3"]
    assert [log[1].split()[2:] for log in logs] == [["ended", name] for name in names]
    assert max(log[1] for log in logs[:6]) < min(log[0] for log in logs[6:])
    assert {log[2] for log in logs} == set(NODES)


def test_each_way_of_ending_is_told_apart(daemon):
    daemon.start(SLURM)
    for script in ("exit 137", "kill -KILL $$", "kill -INT 0", "exit 255", "#!/no/such/shell\n"):
        daemon.submit(script)
    daemon.submit(daemon.mark("ran"), "--cwd", "/no/such/place")
    daemon.wait(status=1)
    tasks = daemon.tasks()
    statuses = [(137, None), (None, 9), (None, 2), (255, None), (None, None), (None, None)]
    assert [*map(outcome, tasks)] == [("failed", *status) for status in statuses]
    assert "/no/such/shell: not found" in tasks[4]["reason"]
    assert "working directory /no/such/place: No such file" in tasks[5]["reason"]
    assert daemon.trace() == []


def test_it_starts_as_a_local_task_would_but_for_the_queue_and_slurms_variables(daemon):
    daemon.start('[queues.far]\nbackend = "slurm"')
    odd = {"A": "a,b\n'$(c)' \\", "odd-name": "", "BASH_FUNC_f%%": "() { :\n}", "B": "\udcff"}
    # Signals 32 and 33 are the C library's own, and make has left them ignored in Slurm's daemons.
    signals = r"sed -En 's/^(SigIgn|SigBlk).*(.{7})$/\1 \2/p' /proc/self/status"
    probe = f"umask; pwd; nice; {signals}; ls /proc/self/fd; cat"
    for queue in ("default", "far"):
        options = {"env": daemon.env | odd, "umask": 0o027}
        flags = ("--queue", queue, "--nice", 3, "--name", "probe")
        daemon.run("submit", *flags, "--", "env", "-0", **options)
        daemon.run("submit", *flags, "--", "sh", "-c", probe, **options)
    daemon.wait()
    near, far = (
        dict(each.split(b"=", 1) for each in log.split(b"\0")[:-1])
        for log in (daemon.run("log", task, text=False).stdout for task in (1, 3))
    )
    assert near.pop(b"SPOOLD_QUEUE") and far[b"SLURM_JOB_ID"]
    differing = {name for name in {*near, *far} if near.get(name) != far.get(name)}
    ours = {name for name in differing if not name.startswith(b"SLURM")}
    assert ours - {b"SPOOLD_SLOT"} == {b"SPOOLD_TASK_ID", b"SPOOLD_TOKEN"}
    assert daemon.log(4) == daemon.log(2)


def test_any_script_runs_as_it_is_from_any_directory(daemon):
    shared = daemon.root / "a %j 'b' $c=d"
    daemon.start(f'{SLURM}[slurm]\ndirectory = "{shared}"')
    name = "-a=b $(c) 'd'.sh"
    daemon.drop(name, '#SBATCH --partition=closed\r\necho "${0##*/}" >/dev/stdout\r\n')
    daemon.drop("big", "echo big; exit\n" + "#" * (5 << 20))
    daemon.drop("e=lf", Path(shutil.which("true")).read_bytes())
    daemon.wait()
    logs = {task["name"]: daemon.log(task["id"]) for task in daemon.tasks()}
    assert logs == {name: f"{name}\n", "big": "big\n", "e=lf": ""}


def test_a_job_is_its_users_and_keeps_its_secrets(daemon, cluster):
    nobody = pwd.getpwnam("nobody")
    daemon.start(f'{SLURM}user = "nobody"\nenv = ["SECRET=hunter2"]')
    daemon.drop("a.sh", f"id -u; {daemon.traced('a', daemon.gate())}")
    daemon.until_marked("+a")
    assert cluster.jobs("%u") == ["nobody"]
    (folder,) = (daemon.state / "slurm").iterdir()
    stranger = {"user": 54321, "group": nobody.pw_gid, "extra_groups": [], "capture_output": True}
    for look in (["ls", folder.parent], ["ls", folder], ["cat", folder / "orders"]):
        assert b"Permission denied" in subprocess.run(look, **stranger).stderr
    assert subprocess.run(["grep", "-rqs", "hunter2", cluster.root / "state"]).returncode == 1
    daemon.open()
    daemon.wait()
    assert daemon.log(1) == f"{nobody.pw_uid}\n"


def test_a_daemon_needs_no_root_and_its_task_can_use_srun(daemon, cluster, bundle):
    nobody = pwd.getpwnam("nobody")
    os.chown(daemon.root, nobody.pw_uid, nobody.pw_gid)
    become = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    daemon.command = [*cluster.enter, *become, bundle]
    daemon.start(f'{SLURM}[slurm]\nsbatch = "--nodes=2"')
    daemon.wait(daemon.submit("srun printenv SLURMD_NODENAME | sort"))
    assert tuple(daemon.log(1).split()) == NODES
    until(lambda: is_tidy(daemon))


def test_links_and_fifos_in_its_folder_get_a_task_nothing(daemon):
    secret = daemon.root / "private" / "secret"
    secret.parent.mkdir(0o700)
    secret.write_text("exit 0 - 1\n")
    daemon.start(f'{SLURM}user = "nobody"\nstandalone = true')
    plant = f"ln -s {secret} stdout.0; ln -s {secret} result; ln -s {secret.parent} d"
    daemon.drop("a.sh", f'cd "${{0%/*}}"; cd ..; {plant}; mkfifo stderr.0; sleep 0.5; exit 3')
    daemon.wait(status=1)
    done = daemon.run("log", 1)
    assert (daemon.show(1)["exit_code"], done.stdout, done.stderr) == (3, "", "")
    until(lambda: is_tidy(daemon))
    assert secret.exists()


def test_options_become_requests_and_show_tells_what_became_of_them(daemon, cluster):
    slurm = '[slurm]\npartition = "second"\naccount = "lab"\nsbatch = ["--comment=a b"]'
    daemon.start(SLURM + slurm)
    daemon.submit(daemon.gate(), "--memory", "100M", "--cpu", "1.5", "--timeout", "10m")
    daemon.submit(":", "--weight", "4")
    pending = until(lambda: (f := daemon.show(2)["backend"]).get("pending") == "Resources" and f)
    running = daemon.show(1)["backend"]
    assert running.pop("node") == "n2"
    job = cluster.run("scontrol", "show", "job", running.pop("job"))
    asked = "Partition=second|Account=lab|Comment=a b|CPUs/Task=2|MinMemoryNode=100M|Requeue=0"
    assert [part for part in [*asked.split("|"), "TimeLimit=00:12:00"] if part not in job] == []
    assert "CPUs/Task=4" in cluster.run("scontrol", "show", "job", pending["job"])
    assert "Resources" in daemon.run("show", 2).stdout


def test_a_timeout_counts_from_the_start_of_the_job(daemon, cluster):
    daemon.start(f'{SLURM}[slurm]\nsbatch = "--hold"')
    daemon.submit("echo in time", "--timeout", "2")
    daemon.submit("sleep 600", "--timeout", "0.5")
    until(lambda: len(cluster.jobs()) == 2)
    # A local clock would have run out by now: squeue is first called after two seconds.
    until(lambda: daemon.show(1)["backend"].get("pending") == "JobHeldUser")
    cluster.run("scontrol", "release", ",".join(cluster.jobs()))
    daemon.wait(status=1)
    assert [*map(outcome, daemon.tasks())] == [("succeeded", 0, None), ("timed-out", None, 15)]


@pytest.mark.parametrize("how", ["cancelled", "timed-out"])
def test_the_whole_tree_gets_term_and_then_kill(daemon, cluster, how):
    daemon.start(f"{SLURM}kill_after = 1")
    strays = "(trap '' TERM; setsid sleep 600 & setsid sleep 600 &>/dev/null & wait) &"
    script = f"trap 'echo TERM' TERM; {strays} {daemon.mark('up')}; while :; do wait; sleep 1; done"
    daemon.submit(script, *["--timeout", "2"] * (how == "timed-out"))
    daemon.until_marked("up")
    if how == "cancelled":
        daemon.run("cancel", 1)
    daemon.wait(status=1)
    assert outcome(daemon.show(1)) == (how, None, signal.SIGKILL)
    assert daemon.log(1) == "TERM\n"
    assert not any(map(processes.is_alive, daemon.processes("sleep")))
    until(lambda: not cluster.jobs())


def test_a_pending_job_is_cancelled_in_slurm_too(daemon, cluster):
    daemon.start(f'{SLURM}[slurm]\npartition = "closed"')
    daemon.submit(":")
    until(cluster.jobs)
    daemon.run("cancel", 1)
    daemon.wait(status=1)
    assert daemon.show(1)["state"] == "cancelled"
    until(lambda: not cluster.jobs() and is_tidy(daemon))


def test_background_jobs_are_waited_for_and_nothing_outlives_the_job(daemon):
    daemon.start(SLURM)
    late = "(while kill -0 $$; do sleep 0.1; done 2>&-; sleep 0.3; echo late; exit 9) &"
    daemon.wait(daemon.submit(f"setsid sleep 600 & {late}", "--timeout", "1h"))
    assert daemon.log(1) == "late\n"
    wrappers = f"grep -lsF SPOOLD_FOLDER={daemon.state}/ /proc/[0-9]*/environ"
    until(lambda: not subprocess.getoutput(wrappers) and not daemon.processes("sleep"))


def test_log_follows_a_job_across_a_restart(daemon):
    daemon.start(SLURM)
    daemon.submit(f"echo one; {daemon.gate()}; echo two; echo three >&2")
    follower = daemon.begin("log", "-f", 1)
    assert follower.stdout.readline() == "one\n"
    daemon.restart()
    daemon.open()
    assert follower.communicate(timeout=PATIENCE) == ("two\n", "three\n")


@pytest.mark.parametrize("limit", ["2K", "6M"])
def test_max_output_keeps_what_it_would_on_the_host_and_bounds_the_folder(daemon, limit):
    daemon.start(f'max_output = "{limit}"\n[queues.far]\nbackend = "slurm"')
    script = f"seq 1000000; {daemon.mark('$SPOOLD_TASK_ID')}; {daemon.gate()}; seq 2000000"
    daemon.submit(script)
    daemon.submit(f'{script}; du -sb "${{0%/*}}/.." >&2', "--queue", "far", "--standalone")
    daemon.until_marked("1", "2")
    daemon.restart(signal.SIGKILL)
    daemon.open()
    daemon.wait()
    far = daemon.run("log", 2)
    assert "left out" in far.stdout
    assert hash(far.stdout) == hash(daemon.log(1))  # a diff of megabytes would take minutes
    assert int(far.stderr.split()[0]) < 6.1 * 2**20


def test_its_slots_cannot_be_borrowed(daemon):
    daemon.start(SLURM)
    done = daemon.run("xargs", "--queue", "default", "touch", input="ran", status=None)
    assert done.returncode and "through slurm" in done.stderr
    assert not (daemon.scratch / "ran").exists()


@pytest.mark.parametrize("how", ["installed", "new", "changed"])
def test_a_submitted_script_runs_as_by_hand_or_names_the_remedy(daemon, tmp_path, how):
    if how == "installed":  # as if it had been submitted long after it was written
        later = f"echo accepted_at={2**33} | tee -a {daemon.state}/slurm/*/orders >/dev/null"
        intercept(daemon, "sbatch", f"{later}; real")
    site = self_aware.Site(daemon.scratch)
    results = site.submit(daemon.start(SLURM), then_change=how == "changed")
    refused, different = self_aware.compare(self_aware.by_hand(tmp_path), results)
    different -= {"pgrep", "pidof", "ps"}  # they cannot see a run on the other node
    assert different == (set() if how == "installed" else self_aware.UNLIKE_WHEN_NEW)
    assert bool(refused) == (how == "changed")


def test_a_drop_runs_as_by_hand_or_names_the_remedy(daemon, tmp_path):
    results = self_aware.Site(daemon.scratch).drop(daemon.start(SLURM))
    refused, different = self_aware.compare(self_aware.by_hand(tmp_path), results)
    assert refused and different - {"pidof", "ps"} == self_aware.UNLIKE_AS_DROPS


def test_a_script_has_its_stdin_and_fails_if_its_link_or_its_running_file_changes(daemon):
    def submit(name, text, *flags, **options):
        (daemon.scratch / name).write_text(text)
        daemon.run("submit", *flags, name, **options)

    daemon.start(SLURM).run("pause")
    submit("reads.sh", "cat\n", "--stdin", input="given\n")
    submit("spoilt.sh", 'cp reads.sh "$0"\n')
    (link := daemon.scratch / "link.sh").symlink_to("one.sh")
    submit("link.sh", "echo one\n")
    link.unlink()
    link.symlink_to("reads.sh")
    daemon.run("resume")
    daemon.wait(status=1)
    assert daemon.log(1) == "given\n"
    assert "spoilt.sh was overwritten while it ran" in daemon.show(2)["reason"]
    assert "Submit it again" in daemon.show(3)["reason"]


def test_what_a_dropped_script_saves_beside_itself_is_kept(daemon):
    daemon.start(f"{SLURM}standalone = true")
    daemon.drop("backup.sh", 'cd "$(dirname "$0")"; mkdir dumps; echo data > dumps/x')
    daemon.wait()
    until(lambda: not [*daemon.state.glob("handles/slurm-*")])
    (saved,) = (daemon.state / "slurm").iterdir()
    assert (saved / "dumps/x").read_text() == "data\n"
    assert str(saved) in daemon.run("show", 1).stdout


def test_max_output_total_bounds_the_copy_of_a_running_jobs_output(daemon):
    daemon.start(f'max_output_total = "2M"\n{SLURM}')
    daemon.submit(f"seq 2000000; {daemon.gate()}")
    until(lambda: daemon.run("log", "-n", 1, 1).stdout == "2000000\n")
    assert sum(path.stat().st_size for path in daemon.state.glob("output/*/1/1/*")) < 2 << 20
    daemon.open()
    daemon.wait()
    assert daemon.log(1).startswith("1\n2\n") and "max_output_total" in daemon.run("show", 1).stdout


def test_a_handler_gets_the_files_of_a_shared_hot_folder(daemon):
    handler = """handler = 'echo "${1##*/} $SLURM_JOB_NAME"; grep -q good "$1"'"""
    daemon.start(f'[queues.scans]\nbackend = "slurm"\nsettle = "0.1s"\n{handler}')
    for name in ("good", "bad"):
        daemon.drop(f"{name} one.pdf", name, "scans")
    daemon.wait("good one.pdf")
    daemon.wait("bad one.pdf", status=1)
    assert daemon.log("good one.pdf").startswith("good one.pdf spoold-")
    folder = daemon.root / "spool.d/scans"
    until(lambda: all((folder / p).exists() for p in (".done/good one.pdf", ".failed/bad one.pdf")))


def test_what_a_node_cannot_do_as_the_host_would_fails_and_says_why(daemon):
    daemon.start(f'{SLURM}max_output = "2K"')
    daemon.drop("alone.sh", 'exec 9<"$0"; flock -n 9 || exit')
    assert "lock=NAME" in daemon.run("wait", "alone.sh", status=1).stderr
    daemon.drop("other.sh", 'flock -n lock echo "usage: $0"')
    daemon.wait("other.sh")
    cut = daemon.run("submit", "--wait", "--", "seq", 1000000, status=None)
    assert cut.returncode and "max_output" in cut.stderr


def test_a_submitted_script_whose_directory_the_node_lacks_runs_as_its_copy(daemon, cluster):
    (cluster.unshared / "tools").mkdir()
    (script := cluster.unshared / "tools/name.sh").write_text('echo "$0"\n')
    daemon.start(SLURM).run("submit", script)
    daemon.wait()
    assert daemon.log(1).endswith("/script/name.sh\n")
