"""Whom a task runs as, and what it can reach."""

import os
import stat

import pytest

from tests.rigs import needs, processes
from tests.rigs.tracer import Step, Tracer
from tests.rigs.users import GROUPS, submission
from tests.rigs.waiting import until

pytestmark = pytest.mark.root

WHO = "grep -E '^(Uid|Gid|Groups|CapPrm|CapEff):' /proc/self/status"


def require_exactly(user, status, groups):
    lines = {name: rest for name, *rest in map(str.split, status.splitlines())}
    assert lines["Uid:"] == [str(user.uid)] * 4
    assert lines["Gid:"] == [str(user.gid)] * 4
    assert {*map(int, lines["Groups:"])} == {*groups}
    assert int(lines["CapPrm:"][0], 16) == int(lines["CapEff:"][0], 16) == 0


def test_each_spool_gets_its_owner_and_is_closed_to_others(served, user):
    def owner(path):
        status = (served.root / path).stat()
        return status.st_uid, stat.S_IMODE(status.st_mode)

    backup = user("backup")
    assert owner("spool") == (0, 0o700)
    assert owner("spool.d/own") == (backup.uid, 0o700)
    assert owner("spool.d/shared") == (backup.uid, 0o770)
    assert (served.root / "spool.d/shared").stat().st_gid == GROUPS["droppers"][0]


@pytest.mark.parametrize(
    ("dropper", "queue", "name"),
    [("backup", "own", "a.sh"), ("root", "own", "a.tasks"), ("mail", "shared", "a.sh")],
)
def test_a_drop_has_the_ids_and_groups_of_its_queues_user(served, user, dropper, queue, name):
    user(dropper).shell(f'echo "{WHO}" > {served.root}/spool.d/{queue}/{name}')
    served.wait(name)
    backup = user("backup")
    require_exactly(backup, served.log(name), [backup.gid, *backup.groups])


def test_a_submitted_task_has_its_submitters_ids_directory_environment_and_umask(served, user):
    games = user("games")
    require_exactly(games, games.run("submit", "--wait", "-", input=WHO).stdout, games.groups)
    surroundings = {"env": served.env | {"MINE": "yes"}, "umask": 0o027}
    done = games.run("submit", "--wait", "-", input="pwd; echo $MINE; umask", **surroundings)
    assert done.stdout.split() == [str(served.scratch), "yes", "0027"]


@pytest.mark.parametrize("submitter", ["root", "mail"])
def test_a_task_submitted_to_a_queue_with_a_user_runs_as_a_drop_would(served, user, submitter):
    script = f"{WHO}; echo Rest: $USER $HOME $(umask) ${{MINE-unset}}"
    surroundings = {"env": served.env | {"MINE": "yes"}, "umask": 0o077}
    done = user(submitter).run(
        "submit", "--queue=shared", "--wait", "-", input=script, **surroundings
    )
    backup = user("backup")
    require_exactly(backup, done.stdout, [backup.gid, *backup.groups])
    assert done.stdout.endswith("Rest: backup /var/backups 0022 unset\n")


def test_a_retry_by_root_still_runs_as_the_submitter(served, user):
    task = user("games").submit("whoami; exit 1")
    served.wait(task, status=1)
    served.run("retry", task)
    served.wait(task, status=1)
    assert (served.show(task)["attempts"], served.log(task)) == (2, "games\n")


def test_on_failure_runs_as_the_queues_user(daemon):
    daemon.start(f"user = 'backup'\non_failure = '{daemon.mark('$(whoami)')}'")
    daemon.submit("exit 1")
    assert until(daemon.trace) == ["backup"]


@pytest.mark.rig
@pytest.mark.parametrize("call", ["setgroups", "setresgid", "setresuid"])
def test_a_task_does_not_start_if_a_step_of_the_privilege_drop_silently_fails(served, call):
    (server,) = until(lambda: served.processes("spoold-forksrv"))
    with Tracer(server, call, skip=Step(call, 1), children=True):
        task = served.submit(served.mark("ran"), "--queue=own")
        served.wait(task, status=1)
    assert "privileges were not dropped" in served.show(task)["reason"]
    assert served.trace() == []


def test_an_unprivileged_task_can_write_to_dev_stdout_and_dev_stderr_by_name(served):
    script = "echo 1; echo 2 >/dev/stdout; echo 3; echo 4 >&2; echo 5 >/dev/stderr; echo 6 >&2"
    served.drop("a.sh", script, queue="own")
    served.wait("a.sh")
    done = served.run("log", "a.sh")
    assert (done.stdout, done.stderr) == ("1\n2\n3\n", "4\n5\n6\n")


def test_an_unprivileged_task_inherits_no_descriptor(served):
    done = served.run("submit", "--queue=own", "--wait", "--", "ls", "/proc/self/fd")
    assert done.stdout.split() == ["0", "1", "2", "3"]  # the last is the listing's own


def test_cwd_is_entered_with_the_users_rights(served, user, secret):
    games = user("games")
    (inner := secret.parent / "open-inside").mkdir(0o755)
    by_flag = games.submit(served.mark("ran"), "--cwd", inner)
    with games.connect() as line:
        by_hand = line.ask(submission("/bin/sh", "-c", served.mark("ran"), cwd=str(inner)))["id"]
    served.wait(status=1)
    assert all("Permission denied" in served.show(each)["reason"] for each in (by_flag, by_hand))
    assert served.trace() == []


def test_nice_gives_no_priority_that_the_user_could_not_take(served, user):
    games = user("games")
    assert games.run("submit", "--wait", "--nice=5", "--", "nice").stdout == "5\n"
    refused = games.run("submit", "--wait", "--nice=-5", "--", "nice", status=1)
    assert "cannot take nice -5" in refused.stderr and not refused.stdout


def test_env_reaches_nothing_that_still_has_roots_rights(served, user):
    """The loader of each program that sees these variables creates a file, as its own user."""
    variables = ["--env=LD_DEBUG=files", f"--env=LD_DEBUG_OUTPUT={served.scratch}/loader"]
    games = user("games")
    served.wait(games.submit("true", *variables))
    assert {path.stat().st_uid for path in served.scratch.glob("loader.*")} == {games.uid}


def test_an_interpreter_is_looked_for_with_the_users_rights(served, user, secret):
    (program := secret.parent / "program").write_text(f"#!/bin/sh\n{served.mark('ran')}")
    program.chmod(0o755)
    served.wait(user("games").submit(f"#!{program}\n"), status=1)
    assert served.trace() == []


def test_of_all_the_state_a_user_can_open_only_the_copy_of_their_own_script(served, user):
    for name in ("games", "www-data"):
        user(name).submit(f"echo output; {served.traced(name, served.gate())}", f"--name={name}.sh")
    served.until_marked("+games", "+www-data")
    until(lambda: len([*served.state.glob("output/*/*/1/stdout.0")]) == 2)
    inside = " ".join(map(str, [served.state, *served.state.rglob("*")]))
    probe = f"for p in {inside}; do if [ -r $p ] || [ -w $p ]; then basename $p; fi; done"
    directory, copy = user("games").shell(probe).stdout.split()
    assert (directory.partition("-")[0], copy) == ("runner", "games.sh")
    assert user("nobody").shell(probe).stdout == ""


def test_a_task_cannot_swap_its_copy_for_a_link_that_root_then_follows(served, user, secret):
    tries = f'# spoold: standalone\nln -sf {secret} "$0"; mv "${{0%/*}}" . || echo no'
    for script in tries, f'{tries}; ln -s {secret.parent} "$0.d"':
        assert user("games").run("submit", "--wait", "-", input=script).stdout == "no\n"
    served.run("prune", "--older-than", "0")
    assert secret.stat().st_uid == 0


def test_a_task_cannot_signal_its_runner_or_read_its_memory(served, user):
    tries = "kill -0 $PPID || cat /proc/$PPID/environ || ls /proc/$PPID/fd || echo no"
    assert user("games").run("submit", "--wait", "-", input=tries).stdout == "no\n"


def test_a_state_that_was_opened_to_others_is_closed_again_at_the_start(daemon):
    daemon.start().stop()
    for path in [daemon.state, *daemon.state.iterdir()]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    daemon.start().submit("true")
    private = [*daemon.state.glob("spoold.db-*"), daemon.state / "output", daemon.state / "handles"]
    private.append(daemon.state / "spoold.db")
    assert [path.name for path in private if path.stat().st_mode & 0o077] == []


def test_the_state_of_a_stopped_daemon_is_closed_to_users(served, user):
    games = user("games")
    served.wait(games.submit("true"))
    served.stop()
    assert "sudo" in games.run("list", status=69).stderr


def test_an_unprivileged_daemon_serves_its_user_and_root_as_that_user(daemon, user, bundle):
    backup = user("backup")
    os.chown(daemon.root, backup.uid, backup.gid)
    daemon.command = [str(bundle)]
    daemon.start(**backup.identity)
    for submitter in (backup, user("root")):
        assert submitter.run("submit", "--wait", "--", "whoami").stdout == "backup\n"
    backup.run("pause")
    user("games").run("submit", "--", "true", status=77)
    daemon.configure("user = 'games'")
    assert "must be root" in backup.run("reload", status=78).stderr


def test_secrets_stay_out_of_the_journal(daemon):
    daemon.start("settle = 0.01\non_failure = 'cat; exit 1 # hunter2'\nenv = {A = 'hunter2'}")
    leak = "echo hunter2; echo hunter2 >&2; exit 1"
    daemon.drop("a.sh", f"# spoold: env=B=hunter2 unique=hunter2\n{leak}")
    daemon.drop("b.tasks", f"{leak}\nwait\n{leak}")
    daemon.drop("c.csv", "hunter2")
    daemon.drop("d.tasks", "echo hunter2 &")
    daemon.drop("e.sh", "# spoold: env=BAD-NAME=hunter2\ntrue")
    daemon.drop("f.sh", "#!/missing/interpreter --password=hunter2\ntrue")
    daemon.run("submit", "--", "sh", "-c", leak, env=daemon.env | {"C": "hunter2"})
    daemon.run("submit", "--env=D=hunter2", "--", "/missing/program", "hunter2")
    daemon.run("xargs", "--queue=default", "sh", "-c", leak, input="hunter2", status=123)
    daemon.run("parallel", "--queue=default", "false hunter2 {}", ":::", "hunter2", status=1)
    daemon.run("parallel", "--queue=default", "P=hunter2 false", ":::", "1", status=1)
    daemon.wait(status=1)
    until(lambda: daemon.journal().count("on_failure for") == 8)
    assert "hunter2" not in daemon.journal()


def test_a_submitted_script_is_compared_with_its_original_with_the_users_rights(served, secret):
    secret.write_text('cat "$0"')
    served.run("submit", "--queue=own", secret)
    assert "Permission denied. Keep that within its user's reach" in served.wait(1, status=1).stderr


def test_a_drop_of_another_user_can_save_beside_itself(served):
    served.drop("a.sh", '# spoold: standalone\necho dump > "${0%/*}/x"', queue="own")
    served.wait("a.sh")
    assert [path.read_text() for path in served.state.glob("output/*/1/1/saved/x")] == ["dump\n"]


@pytest.mark.rig
def test_a_server_that_hidepid_hides_from_the_daemon_ends_the_task(daemon, user, bundle):
    needs.tools("ssh-agent", "unshare", "setpriv")
    backup = user("backup")
    os.chown(daemon.root, backup.uid, backup.gid)
    daemon.command = [str(bundle)]
    become = f"setpriv --reuid {backup.uid} --regid {backup.gid} --clear-groups"
    hide = f'mount -t proc -o hidepid=2 proc /proc; exec {become} "$@"'
    daemon.start("kill_after = 0", wrapper=["unshare", "--mount", "sh", "-ec", hide, "sh"])
    agent = "eval $(ssh-agent -a agent$$) >&2; [ -e /proc/$SSH_AGENT_PID ] || echo $SSH_AGENT_PID"
    spared = int(backup.run("submit", "--wait", "-", input=agent).stdout)
    assert processes.is_alive(spared)
    task = backup.submit(f"{agent}; sleep 600")
    ended = int(until(lambda: daemon.log(task)))
    daemon.run("cancel", task)
    daemon.wait(task, status=1)
    assert processes.is_alive(spared) and not processes.is_alive(ended)
