"""Jobs: running one by hand, watching for overdue ones, and what `jobs` and `check` show."""

import re

import pytest

from spoold.cli.views import job_table
from spoold.protocol.jobs import JobRun
from tests.rigs import manual
from tests.rigs.waiting import until


def run_job(daemon, name, *flags):
    return int(daemon.run("submit", "--job", name, *flags).stdout)


def jobs(daemon):
    return {job["name"]: job for job in daemon.json("jobs")}


def test_a_job_runs_as_a_drop_in_its_queue_and_never_beside_its_last_run(daemon):
    daemon.start(f"""
        [queues.q]
        [jobs.j]
        command = '{daemon.gate()}; echo "$SPOOLD_QUEUE $A ${{CALLER-unset}}"'
        queue = "q"
        env = {{A = "a"}}
    """)
    daemon.env["CALLER"] = "leaked"
    first = run_job(daemon, "j")
    daemon.until_count("running", 1)
    daemon.restart()
    second = daemon.show(run_job(daemon, "j"))
    assert (second["state"], second["reason"]) == ("skipped", "task 1 (j) is still running")
    daemon.open()
    daemon.wait(first)
    assert daemon.run("submit", "--job=j", "--wait", "--env=A=b").stdout == "q b unset\n"

    daemon.submit("true", "--name=j", "--delay=1h")  # a run, however it came
    assert daemon.show(run_job(daemon, "j"))["state"] == "skipped"
    assert 'Did you mean "j"?' in daemon.run("submit", "--job=jj", status=1).stderr


def test_a_command_that_names_a_batch_is_read_anew_for_each_run(daemon):
    (directory := daemon.scratch / "my scripts").mkdir()
    (directory / "a.sh").write_text(daemon.mark("a"))
    (directory / "a.sh~").write_text(daemon.mark("old"))
    lines = daemon.scratch / "night.tasks"
    daemon.start(f"jobs.dir.command = '{directory}/'\njobs.lines.command = '{lines}'")
    assert "No such file" in daemon.run("submit", "--job=lines", status=1).stderr
    lines.write_text(f"{daemon.mark('b')}\nwait\n{daemon.mark('c')}\n")
    for name in ("dir", "lines"):
        daemon.wait(run_job(daemon, name))
    assert daemon.trace() == ["a", "b", "c"]
    assert "a.sh~ is left out" in daemon.show("dir")["note"]


@pytest.mark.root
def test_a_batch_is_read_with_the_rights_of_the_queues_user(daemon):
    (secret := daemon.scratch / "secret").write_text("echo secret")
    secret.chmod(0o600)
    (directory := daemon.scratch / "scripts").mkdir()
    (directory / "a.sh").symlink_to(secret)
    daemon.start(f"queues.q.user = 'nobody'\njobs.j = {{command = '{directory}', queue = 'q'}}")
    assert "nobody cannot read" in daemon.run("submit", "--job=j", status=1).stderr


def test_an_overdue_job_raises_one_alert_and_is_a_trouble_until_it_succeeds(daemon):
    said = daemon.mark("$SPOOLD_TASK_NAME:$SPOOLD_STATE")
    config = f"on_failure = 'exit 1'\n[jobs.j]\non_failure = '{said}'\non_success = '{said}'\n"
    daemon.start(f"{config}expect = 0.2").until_marked("j:overdue")
    daemon.restart()
    daemon.submit("false", "--name=j")
    daemon.until_marked("j:failed")
    assert jobs(daemon)["j"]["overdue"]
    assert 'job "j": it is overdue' in daemon.run("status", status=None).stdout

    daemon.submit("true", "--name=j")
    until(lambda: daemon.trace().count("j:overdue") == 2)
    assert 'job "j": in order again' in daemon.journal()
    assert sorted(daemon.trace()) == ["j:failed", "j:overdue", "j:overdue", "j:succeeded"]


@pytest.mark.root
def test_only_the_runs_of_the_owner_and_of_root_count(daemon):
    queues = "queues.q = {user = 'nobody', settle = 0.01}\n"
    daemon.start(f"{queues}jobs.'a.sh' = {{}}\njobs.'b.sh'.owner = 'nobody'")
    for name in ("a.sh", "b.sh"):
        daemon.drop(name, "true\n", queue="q")
    daemon.until_count("succeeded", 2)
    assert [job["last_state"] for job in daemon.json("jobs")] == [None, "succeeded"]


def test_jobs_shows_configured_jobs_and_names_that_recur_and_outlives_pruning(daemon):
    daemon.start("[jobs.yearly]\ncommand = 'true'\nschedule = '@yearly'\nexpect = '400d'")
    daemon.wait(run_job(daemon, "yearly"))
    for name, script in [("twice", "true"), ("once", "true"), ("twice", "false")]:
        daemon.wait(daemon.submit(script, f"--name={name}"), status=None)
    for _ in range(2):
        daemon.wait(daemon.submit("true\ntrue", "--name=b.tasks"))
    shown = jobs(daemon)
    assert list(shown) == ["yearly", "b.tasks", "twice"]
    assert "-01-01T00:00:00" in shown["yearly"]["next_at"]
    assert (shown["twice"]["last_state"], shown["twice"]["schedule"]) == ("failed", None)
    assert shown["twice"]["last_success_at"] == daemon.show(2)["ended_at"]
    assert "@yearly" in daemon.run("jobs").stdout

    daemon.run("prune", "--older-than=0")
    daemon.stop()
    assert jobs(daemon) == {
        "yearly": shown["yearly"]
        | {"runs": []}
        | {"last_duration": pytest.approx(shown["yearly"]["last_duration"], abs=60)}
    }


def test_check_tries_a_file_before_it_is_installed(daemon):
    daemon.configure("[queues.q]")
    trial = daemon.scratch / "new.toml"
    trial.write_text("[jobs.j]\ncommand = 'true'\nqueue = 'q'\nschedule = '30 2 * * sun'")
    said = daemon.run("check", trial).stdout
    assert said.count(" 02:30") + said.count(" 03:00") == said.count("Sun ") == 3
    assert "nobody would hear of a failure: neither mail_to nor on_failure is set" in said

    as_the_config = trial.rename(trial.with_name("spoold.toml"))
    assert 'there is no queue "q"' in daemon.run("check", as_the_config, status=78).stderr
    assert "no such file" in daemon.run("check", trial, status=78).stderr
    daemon.configure("on_failure = 'true'\njobs.j.owner = 'no-such-user'")
    assert 'job "j": its owner "no-such-user"' in daemon.run("check", status=78).stderr


def test_the_example_rules_use_only_metrics_that_there_are(daemon):
    daemon.start("jobs.j.command = 'true'").wait(run_job(daemon, "j"))
    rules = (manual.PROJECT / "examples/prometheus-rules.yml").read_text()
    metrics = re.findall(r"(?m)^\w+", daemon.run("metrics").stdout)
    assert {"spoold_job_overdue"} < set(re.findall(r"spoold_\w+", rules)) <= set(metrics)


def test_the_chart_has_a_bar_as_tall_as_each_success_was_long():
    ends = [("succeeded", 1), ("failed", 99), ("skipped", None), ("succeeded", 4), ("succeeded", 7)]
    assert job_table.chart([JobRun(0, *end) for end in ends]) == "▂x·▅█"
