"""submit, wait, log, the controls, and their exit statuses."""

import signal
from datetime import datetime

import pytest

from tests.rigs import processes
from tests.rigs.waiting import until


def test_a_submitted_task_keeps_the_submitters_directory_environment_and_umask(daemon):
    daemon.start()
    command = ["sh", "-c", 'echo "$PWD $COLOUR $(umask) $1"; echo oops >&2; exit 5', "sh", "$(x) *"]
    env = daemon.env | {"COLOUR": "green"}
    done = daemon.run("submit", "--wait", "--", *command, env=env, umask=0o027, status=5)
    assert done.stdout == f"{daemon.scratch} green 0027 $(x) *\n"
    assert done.stderr == "oops\nspoold: task 1 (sh) failed: exit status 5\n"


def test_submit_copies_each_file_and_queues_none_if_one_is_missing(daemon):
    daemon.start()
    daemon.run("pause")
    for name in "ab":
        (daemon.scratch / f"{name}.sh").write_text(f"echo {name}")
    assert "c.sh: No such file" in daemon.run("submit", "a.sh", "c.sh", status=1).stderr
    assert daemon.run("submit", "a.sh", "b.sh").stdout == "1\n2\n"
    (daemon.scratch / "a.sh").unlink()
    daemon.run("resume")
    daemon.wait("?.sh")
    assert (daemon.log("a.sh"), daemon.log("b.sh")) == ("a\n", "b\n")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("submit", 2, "give files"),
        ("submit --timeout soon -- true", 2, '--timeout: "soon" is not a duration'),
        ("submit --queue defualt -- true", 1, 'Did you mean "default"?'),
        ("wait ghost.sh", 1, 'there is no task named "ghost.sh"'),
        ("wait --queue ghost", 1, 'no queue "ghost"'),
        ("wait --since whenever", 2, "a duration such as 2h"),
        ("show 99999999999999999999999", 1, "there is no task"),
        ("list --state done", 2, "succeeded"),
        ("cancel", 2, "--state"),
        ("slots 0", 2, "from 1 to 10,000"),
        ("status --user --root /", 2, "not both"),
        ("stauts", 2, 'Did you mean "status"?'),
    ],
)
def test_a_mistake_gets_its_status_and_a_hint(daemon, arguments, status, words):
    daemon.start()
    assert words in daemon.run(*arguments.split(), status=status).stderr


@pytest.mark.slow
def test_without_a_daemon_the_state_can_still_be_read(daemon):
    assert "spoold serve --root" in daemon.run("status", status=69).stderr
    daemon.start()
    daemon.wait(daemon.submit("echo kept", "--name", "job"))
    daemon.stop()
    daemon.configure("slots = ???")

    status = daemon.json("status", status=69)
    assert (status["daemon"]["state"], status["counts"]["succeeded"]) == ("down", 1)
    assert "spoold.toml" in status["troubles"][0]
    assert (daemon.states(), daemon.log("job")) == ({"job": "succeeded"}, "kept\n")
    for command in (["wait"], ["submit", "--", "true"], ["pause"], ["retry", "job"]):
        daemon.run(*command, status=69)
    daemon.drop("job", "echo newer")
    assert "yet to be taken" in daemon.run("log", "job", status=69).stderr


def test_list_has_the_documented_fields(daemon):
    daemon.start()
    daemon.wait(daemon.submit(":"))
    (task,) = daemon.tasks()
    times = [datetime.fromisoformat(task.pop(f"{e}_at")) for e in ("accepted", "started", "ended")]
    assert times == sorted(times) and all(each.tzinfo for each in times)
    assert task == {
        "id": 1,
        "name": "stdin",
        "queue": "default",
        "state": "succeeded",
        "reason": None,
        "exit_code": 0,
        "signal": None,
        "attempts": 1,
        "batch": None,
        "stage": None,
        "kind": "script",
        "command": None,
    }


def test_wait_covers_what_is_unfinished_now_and_since_adds_the_past(daemon):
    daemon.start()
    daemon.wait(daemon.submit("false", "--name", "old"), status=1)
    daemon.run("wait")
    assert "(old)" in daemon.run("wait", "--since", "1h", status=1).stderr
    daemon.submit(daemon.gate())
    daemon.run("wait", "--timeout", "0.1", status=124)


def test_a_name_means_its_newest_task_even_one_still_settling(daemon):
    daemon.start("settle = 1")
    daemon.wait(daemon.submit("echo old", "--name", "job.sh"))
    daemon.drop("job.sh", "echo new; false")
    assert "task 2" in daemon.wait("j*.sh", status=1).stderr
    assert daemon.log("job.sh") == "new\n"


def test_a_wait_for_a_drop_outlives_a_restart(daemon):
    daemon.start('settle = "1h"')
    daemon.drop("job.sh", "exit 3")
    waiter = daemon.begin("wait")
    until(lambda: processes.awaits_an_answer(waiter.pid))
    daemon.run("status")
    daemon.configure("")
    daemon.restart(signal.SIGKILL)
    assert waiter.wait() == 1


def test_ctrl_c_ends_a_wait_and_not_the_task(daemon):
    daemon.start()
    waiter = daemon.begin("submit", "--wait", "--", "sh", "-c", f"echo on; {daemon.gate()}")
    assert waiter.stdout.readline() == "on\n"
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait() == -signal.SIGINT
    daemon.open()
    daemon.wait(1)


@pytest.mark.slow
def test_cancel_by_state_spares_the_running_and_retry_keeps_the_attempts(daemon):
    daemon.start("slots = 1")
    daemon.submit(f"{daemon.gate()}; [ $SPOOLD_ATTEMPT = 2 ]")
    daemon.submit(daemon.mark("second"))
    daemon.submit(daemon.mark("third"), "--after", "2")
    daemon.run("cancel", "--state", "queued")
    assert [task["state"] for task in daemon.tasks()] == ["running", "cancelled", "cancelled"]
    assert "still running" in daemon.run("retry", 1, status=1).stderr
    daemon.open()
    daemon.wait(1, status=1)
    assert "already ended" in daemon.run("cancel", 1, status=1).stderr

    daemon.run("retry", "--state", "failed", "--state", "cancelled")
    daemon.wait()
    assert daemon.trace() == ["second", "third"]
    assert [each["state"] for each in daemon.show(1)["history"]] == ["failed", "succeeded"]
    assert "submit it again" in daemon.run("retry", 1, status=1).stderr


@pytest.mark.slow
def test_a_pause_outlives_a_restart(daemon):
    daemon.start("[queues.other]")
    daemon.run("pause", "default")
    daemon.submit(":")
    daemon.restart()
    daemon.wait(daemon.submit(":", "--queue", "other"))
    assert daemon.show(1)["waiting"] == 'queue "default" is paused'
    daemon.run("resume")
    daemon.wait(1)


@pytest.mark.slow
def test_slots_holds_until_the_configs_value_changes(daemon):
    def slots():
        return daemon.json("status")["queues"][0]["slots"]

    daemon.start("slots = 1")
    for name in "abc":
        daemon.submit(daemon.traced(name, daemon.gate()))
    daemon.run("slots", 3)
    daemon.until_marked("+a", "+b", "+c")
    daemon.restart()
    daemon.reload("slots = 1\nretries = 1")
    assert slots() == 3
    daemon.reload("slots = 2")
    daemon.reload("slots = 1")
    assert slots() == 1


@pytest.mark.slow
def test_prune_spares_the_unfinished_and_what_they_wait_on(daemon):
    daemon.start()
    daemon.submit("echo needed", "--name", "needed")
    daemon.submit("echo a\nwait\necho b", "--name", "old.tasks")
    daemon.wait()
    daemon.submit(":", "--after", "needed", "--delay", "1h", "--name", "later")
    assert daemon.run("prune").stdout == "0 records removed\n"
    assert daemon.run("prune", "--older-than", 0).stdout == "3 records removed\n"
    assert daemon.states() == {"needed": "succeeded", "later": "queued"}
    assert [path.name for path in daemon.state.glob("output/*/*")] == ["1"]
    assert daemon.submit(":") == 6


def test_history_expires_by_itself_after_each_queues_keep(daemon):
    daemon.start('[queues.brief]\nkeep = "100ms"')
    daemon.submit("echo x", "--name", "kept")
    daemon.submit("echo x", "--queue", "brief")
    until(lambda: daemon.states() == {"kept": "succeeded"})


def test_a_users_daemon_lives_in_the_xdg_directories_and_its_tasks_find_it(daemon):
    for name in ("CONFIG_HOME", "STATE_HOME", "RUNTIME_DIR"):
        daemon.env[f"XDG_{name}"] = str(daemon.root / name)
    (daemon.root / "CONFIG_HOME").mkdir()
    (daemon.root / "CONFIG_HOME/spoold.toml").write_text("slots = 7")
    daemon.start(None, "--user")
    (daemon.root / "STATE_HOME/spoold/spool/job.sh").write_text("spoold status")
    assert " 1/7 " in daemon.run("--user", "log", "-f", "job.sh").stdout
    assert (daemon.root / "RUNTIME_DIR/spoold.sock").is_socket()
    assert daemon.stop() == 0


def test_a_root_may_have_a_long_path_with_any_characters(make_daemon):
    daemon = make_daemon(make_daemon().root / ("é ?#%" * 30))
    daemon.start()
    assert daemon.run("submit", "--wait", "--", "echo", "hello").stdout == "hello\n"


@pytest.mark.parametrize("locale", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {}], ids=["ascii", "cron"])
def test_bytes_and_variables_pass_unchanged_in_any_locale(daemon, locale):
    daemon.env = {name: daemon.env[name] for name in ("PATH", "SPOOLD_ROOT")} | locale
    daemon.start('env = {A = "é"}')
    script = "# spoold: env=B=ü\necho $A $B $C $LC_CTYPE".encode()
    env = daemon.env | {"C": "\udcff"}
    done = daemon.run("submit", "--wait", "-", input=script, env=env, text=False)
    assert done.stdout == "é ü ".encode() + b"\xff\n"


@pytest.mark.parametrize("how", [["oops.sh", "oops.tasks"], ["--state", "queued"]])
@pytest.mark.slow
def test_a_drop_that_is_cancelled_while_it_settles_never_starts(daemon, how):
    daemon.start("settle = 3")
    for name in ("oops.sh", "oops.tasks"):
        daemon.drop(name, daemon.mark("ran"))
    assert daemon.run("cancel", *how).stdout.count("is cancelled") == 2
    daemon.wait(status=1)
    assert [(task["state"], task["attempts"]) for task in daemon.tasks()] == [("cancelled", 0)] * 2


def test_a_file_that_its_writer_has_yet_to_fill_is_waited_for(daemon):
    daemon.start()
    with open(daemon.spool / "slow.sh", "w") as file:
        daemon.run("wait", "--timeout", "0.5", status=124)
        file.write("exit 3")
    daemon.wait("slow.sh", status=1)


def test_log_says_so_if_the_task_never_ran(daemon):
    daemon.start()
    daemon.drop("job.pl", "print 1")
    assert "never ran: rejected" in daemon.run("log", "-f", "job.pl", status=1).stderr


def test_log_leaves_when_its_reader_does(daemon):
    daemon.start()
    follower = daemon.begin("log", "-f", daemon.submit("echo ready; sleep 600"))
    assert follower.stdout.readline() == "ready\n"
    follower.stdout.close()
    assert follower.wait() == -signal.SIGPIPE


def test_files_that_are_submitted_together_run_after_each_other_and_not_after_old_ones(daemon):
    daemon.start("slots = 2")
    (daemon.scratch / "compress.sh").write_text(f"# spoold: after=dump.sh\n{daemon.mark('zip')}")
    (daemon.scratch / "dump.sh").write_text(daemon.mark("dump"))
    daemon.wait(daemon.submit("false", "--name", "dump.sh"), status=1)
    daemon.run("submit", "--wait", "compress.sh", "dump.sh")
    assert daemon.trace() == ["dump", "zip"]


def test_a_bare_unique_swallows_nothing(daemon):
    daemon.start()
    daemon.run("pause")
    (daemon.scratch / "a.sh").write_text(":")
    assert "--unique=true" in daemon.run("submit", "--unique", "a.sh", "a.sh", status=2).stderr
    for command in ("true", "false", "true"):
        daemon.run("submit", "--unique", "--", command)
    assert [task["state"] for task in daemon.tasks()] == ["queued", "queued", "skipped"]


def test_a_time_of_day_is_the_submitters(daemon):
    daemon.env["TZ"] = "UTC"
    daemon.start()
    daemon.submit(":", "--at", "03:00", env=daemon.env | {"TZ": "JST-9"})
    assert "T18:00:00" in daemon.show(1)["waiting"]


def test_a_nested_submit_stays_in_its_queue_and_a_tilde_is_the_home(daemon):
    daemon.start("[queues.other]")
    script = "spoold submit --wait --cwd '~/' --env HOME=/usr -- sh -c 'echo $SPOOLD_QUEUE $PWD'"
    env = daemon.env | {"HOME": "/var"}
    done = daemon.run("submit", "--wait", "--queue=other", "-", input=script, env=env)
    assert done.stdout == "other /var\n"


def test_closed_streams_are_as_good_as_dev_null(daemon):
    (daemon.scratch / "a.sh").write_text(f"echo out; {daemon.mark('ran')}")
    closed = daemon.popen(["sh", "-c", "spoold run a.sh <&- >&- 2>&-"])
    assert (closed.wait(), daemon.trace()) == (0, ["ran"])


@pytest.mark.parametrize("spool", ["/usr/local/bin", "/dev/shm"])
def test_a_directory_with_another_use_is_no_spool(daemon, spool):
    daemon.configure(f'spool = "{spool}"')
    assert "a directory of its own" in daemon.run("check", status=78).stderr


def test_a_task_that_shows_as_running_without_a_daemon_comes_with_a_caution(daemon):
    daemon.start().submit(daemon.gate())
    daemon.until_count("running", 1)
    daemon.kill()
    assert "may have ended" in daemon.run("list").stderr


@pytest.mark.root
def test_an_account_that_cannot_log_in_still_gets_a_shell(daemon):
    daemon.start('user = "nobody"')
    done = daemon.run("submit", "--wait", "--", "flock", daemon.scratch, "-c", "echo locked")
    assert done.stdout == "locked\n"
