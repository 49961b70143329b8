"""What the administrators of a real cluster set up: drained partitions, limits and prologs."""

import pytest

from tests.rigs import needs
from tests.rigs.slurm import ACCOUNTING_TOOLS, intercept, is_tidy
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]

SLURM = 'backend = "slurm"\nslots = 4\n'


def submit_lines(daemon, lines):
    (daemon.scratch / "all.tasks").write_text("".join(f"{line}\n" for line in lines))
    daemon.run("submit", "all.tasks")


def until_waiting_for(daemon, task, words):
    until(lambda: words in (daemon.show(task)["waiting"] or ""))


def test_a_drained_partition_leaves_tasks_queued_and_is_seldom_asked(daemon, make_cluster):
    (cluster := make_cluster("PartitionName=drained Nodes=ALL State=DRAIN")).admit(daemon)
    calls = daemon.scratch / "calls"
    intercept(daemon, "sbatch", f"cut -d' ' -f1 /proc/uptime >> {calls}; real")
    daemon.start(f'{SLURM}[slurm]\npartition = "drained"')
    submit_lines(daemon, [daemon.mark(number) for number in range(6)])

    until(lambda: calls.exists() and len(calls.read_text().split()) >= 3)
    daemon.until_count("queued", 6)
    until_waiting_for(daemon, "all.tasks:1", "partition not available (inactive or drain)")
    assert "inactive or drain" in " ".join(daemon.json("status")["troubles"])
    first, second, third = map(float, calls.read_text().split()[:3])
    assert second - first > 0.9 and third - second > 1.9

    cluster.run("scontrol", "update", "PartitionName=drained", "State=UP")
    daemon.wait()
    assert sorted(daemon.trace()) == [*"012345"]
    assert {task["attempts"] for task in daemon.tasks()} == {1}
    until(lambda: is_tidy(daemon) and not daemon.json("status")["troubles"])


def test_another_cluster_is_followed_and_its_limit_on_a_group_is_waited_out(daemon, make_cluster):
    needs.tools(*ACCOUNTING_TOOLS)
    (cluster := make_cluster(accounting=True)).admit(daemon)
    cluster.run("sacctmgr", "--immediate", "add", "account", "lab", "GrpSubmitJobs=1")
    cluster.run("sacctmgr", "--immediate", "add", "user", "root", "account=lab")
    # The daemon's host belongs to a cluster that has no controller.
    config = (cluster.root / "slurm.conf").read_text()
    login = config.replace("ClusterName=test", "ClusterName=login\nSlurmctldPort=17009")
    (daemon.root / "slurm.conf").write_text(login)
    daemon.env["SLURM_CONF"] = str(daemon.root / "slurm.conf")
    daemon.start(f'{SLURM}timeout = "1h"\n[slurm]\naccount = "lab"\nsbatch = ["-M", "test"]')
    daemon.run("check")
    submit_lines(daemon, [f"{daemon.mark('up')}; sleep 600", "echo second"])
    daemon.until_marked("up")
    until_waiting_for(daemon, "all.tasks:2", "GrpSubmitJobsLimit")

    daemon.restart()
    until(lambda: daemon.show("all.tasks:1")["backend"].get("node"))
    daemon.run("cancel", "all.tasks:1")

    daemon.wait("all.tasks:2")
    assert daemon.states() == {"all.tasks:1": "cancelled", "all.tasks:2": "succeeded"}
    until(lambda: is_tidy(daemon) and not cluster.jobs())


def test_options_fit_a_queues_arguments_and_a_partitions_time_limit(daemon, make_cluster):
    make_cluster("PartitionName=short Nodes=ALL MaxTime=60").admit(daemon)
    daemon.start(f'{SLURM}[slurm]\nsbatch = ["-pshort", "--mem-per-cpu", "10M"]')
    asked = 'squeue --noheader --job "$SLURM_JOB_ID" --format "%l %m"'
    daemon.submit(asked, "--timeout", "1h", "--memory", "100M")
    daemon.submit(asked, "--timeout", "1d")
    daemon.submit(asked, "--timeout", "10m")
    daemon.wait()
    assert [daemon.log(n) for n in (1, 2, 3)] == ["1:00:00 100M\n", "1:00:00 10M\n", "12:00 10M\n"]


def test_a_task_gets_what_the_sites_prolog_exports(daemon, make_cluster):
    prolog = daemon.root / "prolog"
    exports = ["SITE=a b", "TMPDIR=/var/tmp", "PATH=/site/bin:$PATH"]
    prolog.write_text("#!/bin/sh\n" + "".join(f'echo "export {each}"\n' for each in exports))
    prolog.chmod(0o755)
    make_cluster(f"TaskProlog={prolog}").admit(daemon)
    own = {"PATH": "/own/bin:/usr/bin:/bin", "TMPDIR": "/own", "ENVIRONMENT": "production"}
    flags = [f"--env={name}={value}" for name, value in own.items()]
    daemon.start(SLURM).submit('echo "$SITE|$TMPDIR|$PATH|$ENVIRONMENT"', *flags)
    daemon.wait()
    assert daemon.log(1) == "a b|/var/tmp|/site/bin:/own/bin:/usr/bin:/bin|production\n"
