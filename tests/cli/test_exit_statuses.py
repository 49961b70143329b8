"""No command exits 0 when what it answers for has failed, been lost or been cut short."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from spoold import Client
from spoold.protocol.commands import MAX_CHANGED
from spoold.protocol.queries import Look
from tests.rigs import processes
from tests.rigs.waiting import PATIENCE, until

# For a script: `ended NAME` returns once that task has ended, and tells the daemon of no wait.
ENDED = 'ended() { until spoold list --json "$1" | grep -q \'"ended_at": "\'; do :; done; }\n'
FAIL = 'echo false > "$SPOOLD_ROOT/spool/fail.sh"; ended fail.sh\n'


def script(daemon, text, shell="bash"):
    """Run a script in a session of its own, and return the words that it printed."""
    command = [shell, "-c", ENDED + text]
    done = daemon.popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    return [*done.communicate(timeout=2 * PATIENCE)[0].split(), str(done.returncode)]


@pytest.mark.parametrize(
    ("shell", "wait"),
    [
        ("sh", "spoold wait"),
        ("bash", "timeout 100 nice spoold wait"),
        ("bash", "(cd /; spoold wait; exit $?)"),
        ("bash", "sh -c 'spoold wait; exit $?'"),
    ],
)
def test_a_bare_wait_reports_its_sessions_earlier_failure_once(daemon, shell, wait):
    daemon.start()
    statuses = script(daemon, f"{FAIL} {wait}; echo $?; spoold wait; echo $?", shell)
    assert statuses == ["1", "0", "0"]


def test_a_bare_wait_answers_for_no_other_sessions_past(daemon):
    daemon.start()
    assert script(daemon, f"{FAIL} true") == ["0"]
    assert script(daemon, "spoold wait; echo $?") == ["0", "0"]
    assert script(daemon, "spoold wait") == ["0"]
    assert script(daemon, f"{FAIL.replace('fail.sh', 'other.sh')} spoold wait") == ["1"]


def test_a_bare_wait_looks_through_a_relayed_terminal_as_sudos_but_not_through_a_daemon(daemon):
    (daemon.scratch / "relay.py").write_text("""if True:
        import os, subprocess, sys
        child, _ = os.forkpty() if sys.argv[1] == "terminal" else (os.fork() or os.setsid(), None)
        sys.exit(bool(os.wait()[1]) if child else subprocess.call(["spoold", "wait"]))
    """)
    waits = f"for how in daemon terminal terminal; do {sys.executable} relay.py $how; echo $?; done"
    assert script(daemon.start(), FAIL + waits) == ["0", "1", "0", "0"]


def test_a_bare_wait_looks_back_though_the_leader_of_its_session_has_ended(daemon):
    daemon.start()
    orphan = f"({FAIL} while [ -e /proc/$$/fd/1 ]; do sleep 0.02; done; spoold wait; echo $?) &"
    assert script(daemon, orphan) == ["1", "0"]


def test_one_sessions_wait_does_not_use_up_anothers_failure_nor_does_a_restart(daemon):
    daemon.start()
    text = f"{ENDED}{FAIL} {daemon.mark('failed')}; {daemon.gate()}; spoold wait; exit $?"
    first = daemon.popen(["sh", "-c", text], start_new_session=True)
    daemon.until_marked("failed")
    daemon.wait("fail.sh", status=1)
    daemon.restart(signal.SIGKILL)
    daemon.open()
    assert first.wait() == 1


def test_a_bare_wait_leaves_out_what_its_session_already_knows_until_it_fails_again(daemon):
    daemon.start()
    text = """
        spoold submit --wait --name told -- false
        spoold submit --delay 1h --unique --name unwanted -- true >/dev/null
        spoold submit --unique --name unwanted -- true >/dev/null
        spoold cancel 2 >/dev/null
        spoold wait; echo $?
        spoold retry told >/dev/null; ended told
        spoold wait; echo $?
        spoold submit --after told --name skipped -- true >/dev/null
        spoold wait; echo $?
    """
    assert script(daemon, text) == ["0", "1", "1", "0"]


def test_submit_wait_has_the_tasks_own_status_and_prints_nothing_of_its_own_on_success(daemon):
    daemon.start()
    done = daemon.run("submit", "--wait", "--", "true")
    assert (done.stdout, done.stderr) == ("", "")
    for line, status in {"exit 7": 7, "kill -USR1 $$": 128 + signal.SIGUSR1}.items():
        daemon.run("submit", "--wait", "--", "sh", "-c", line, status=status)
    daemon.run("submit", "--wait", "--timeout=0.05", "--", "sleep", "600", status=124)
    daemon.run("submit", "--wait", "--after=sleep", "--", "true", status=1)
    daemon.run("submit", "--wait", "--name=b.tasks", "-", input="exit 7", status=1)


def test_submit_wait_shows_the_id_on_a_terminal(daemon):
    daemon.start()
    ours, theirs = os.openpty()
    command = daemon.begin("submit", "--wait", "--", "echo", "out", stderr=theirs)
    assert (command.communicate()[0], os.read(ours, 100)) == ("out\n", b"1\r\n")
    os.close(ours)
    os.close(theirs)


def test_submit_json_prints_what_was_accepted_even_if_a_later_one_is_refused(daemon):
    daemon.start()
    (task,) = json.loads(daemon.run("submit", "--json", "--", "echo", "a b").stdout)
    assert (task["id"], task["state"], task["command"]) == (1, "queued", ["echo", "a b"])
    assert task.keys() == daemon.tasks()[0].keys()
    (daemon.scratch / "good.sh").write_text("true")
    (daemon.scratch / "bad.sh").write_text("# spoold: colour=red\ntrue")
    done = daemon.run("submit", "--json", "good.sh", "bad.sh", status=1)
    assert [task["name"] for task in json.loads(done.stdout)] == ["good.sh"]


def test_submit_stdin_gives_each_attempt_the_same_bytes_and_refuses_too_many(daemon):
    daemon.start()
    command = ["--retries=1", "--retry-delay=0", "--", "sh", "-c", "cat; [ $SPOOLD_ATTEMPT = 2 ]"]
    done = daemon.run("submit", "--wait", "--stdin", *command, input=b"a\0\xff", text=False)
    assert done.stdout == b"a\0\xff" * 2
    daemon.run("submit", "--stdin", "-", input="cat", status=2)
    with open("/dev/zero") as endless:
        done = daemon.run("submit", "--stdin", "--", "cat", stdin=endless, status=1)
    assert "larger than 64 MiB" in done.stderr


def test_unique_skips_only_the_same_shell_command(daemon):
    daemon.start()
    daemon.run("pause")
    for line in ("echo a", "echo b", "echo a"):
        daemon.run("submit", "--unique", "true", "--", "sh", "-c", line)
    assert [task["state"] for task in daemon.tasks()] == ["queued", "queued", "skipped"]


def test_a_wait_for_a_batchs_failed_line_fails_though_a_prune_comes_meanwhile(daemon):
    daemon.start()
    daemon.wait(daemon.submit("false", "--name=b.tasks"), status=1)
    waiter = daemon.begin("wait", "b.tasks:1", daemon.submit(daemon.gate()))
    until(lambda: processes.awaits_an_answer(waiter.pid))
    daemon.run("prune", "--older-than=0")
    daemon.open()
    assert waiter.wait() == 1


def test_a_retry_is_refused_if_the_failure_that_it_was_to_follow_has_been_pruned(daemon):
    daemon.start("[queues.other]")
    first = daemon.submit("false", "--queue=other")
    daemon.wait(second := daemon.submit(daemon.mark("ran"), "--after", first), status=1)
    daemon.run("prune", "--older-than=0", "--queue=other")
    assert "has been pruned" in daemon.run("retry", second, status=1).stderr
    assert daemon.show(second)["state"] == "skipped" and not daemon.trace()


def test_a_retry_resumes_what_the_failure_had_skipped_in_a_batch_and_in_a_chain(daemon):
    daemon.start()
    second_time = "[ $SPOOLD_ATTEMPT = 2 ]"
    batch = daemon.submit(f"{second_time}\nwait\n{daemon.mark('staged')}", "--name=b.tasks")
    head = daemon.submit(second_time)
    tail = daemon.submit(daemon.mark("chained"), "--after", head)
    daemon.wait(batch, tail, status=1)
    daemon.run("retry", "b.tasks:1", head)
    daemon.wait(batch, tail)
    assert sorted(daemon.trace()) == ["chained", "staged"]


def test_a_retry_of_many_states_and_pieces_takes_each_task_once_and_has_no_complaint(daemon):
    daemon.start()
    with Client(daemon.root) as spool:
        last = spool.submit(["false"]).wait()
        for _ in range(MAX_CHANGED + 1):
            last = spool.submit(["true"], after=last)
    daemon.run("pause")
    done = daemon.run("retry", "--state=failed", "--state=skipped")
    assert (done.stdout.count("is queued again"), done.stderr) == (last.id, "")
    assert daemon.ask(Look(last.id))["task"]["state"] == "queued"
    assert "still queued" in daemon.run("retry", last.id, status=1).stderr


def test_status_without_a_daemon_prints_the_state_and_fails(daemon):
    daemon.start().wait(daemon.submit("false", "--name=broken"), status=1)
    daemon.stop()
    for command in ("status", "top"):
        done = daemon.run(command, status=69)
        assert "broken" in done.stdout and "Start it" in done.stderr


def test_a_task_of_weight_0_is_surely_not_taken_while_the_daemon_stops(daemon):
    daemon.start().submit(daemon.traced("slow", daemon.gate()))
    daemon.until_marked("+slow")
    daemon.process.terminate()
    until(lambda: "stopping" in daemon.journal())
    daemon.run("submit", "--weight=0", "--", "true", status=69)
    assert daemon.submit("true") == 2


def test_unique_tells_a_command_apart_by_its_variables_and_its_directory(daemon):
    daemon.start().run("pause")
    for flag, cwd in ("--env=DB=a", "/"), ("--env=DB=b", "/"), *[("--env=DB=a", "/tmp")] * 2:
        daemon.run("submit", flag, "--unique", "true", "--", "ls", cwd=cwd)
    assert [task["state"] for task in daemon.tasks()] == ["queued"] * 3 + ["skipped"]


@pytest.mark.parametrize("first", ["echo blind", "echo $0"])
def test_parts_of_the_state_that_are_removed_to_make_room_are_made_again(daemon, first):
    daemon.start().wait(daemon.submit(first))
    for part in "output", "work":
        shutil.rmtree(daemon.state / part)
    daemon.wait(task := daemon.submit("echo again"))
    assert daemon.log(task) == "again\n"
    assert (daemon.state / "output").stat().st_mode & 0o777 == 0o700
    assert (daemon.state / "work").stat().st_mode & 0o777 == 0o711


@pytest.mark.parametrize(
    ("arguments", "status", "advice"),
    [
        (["kill", "1"], 2, 'use "cancel"'),
        (["submit", "ls", "-l"], 2, "put -- before"),
        (["submit", "--wait", "--", "ls | wc"], 1, "sh -c"),
        (["submit", "--job", "new"], 1, "spoold reload"),
    ],
)
def test_a_common_slip_is_answered_with_the_right_command(daemon, arguments, status, advice):
    assert advice in daemon.start().run(*arguments, status=status).stderr


def test_check_notes_what_is_allowed_but_hardly_meant(daemon):
    daemon.start("""
        [queues.blind]
        handler = "wc -l"
        [queues.sound]
        handler = 'wc -l "${1}"'
        [jobs.weekdays]
        command = "/nowhere/a.tasks"
        schedule = "0 3 * * 1-5"
        expect = "26h"
        [jobs.daily]
        command = "true"
        schedule = "@daily"
        expect = "24h"
    """)
    notes = re.findall(
        r'note: .*?"(\w+)" (does not use|will fail|will be overdue)', daemon.run("check").stdout
    )
    assert notes == [
        ("blind", "does not use"),
        ("weekdays", "will fail"),
        ("daily", "will be overdue"),
    ]


def test_show_gives_the_handler_of_a_hot_folders_task(daemon):
    daemon.start("settle = 0.01\nhandler = 'wc -l \"$1\"'").drop("a.csv", "1")
    daemon.wait("a.csv")
    assert re.search(r'command +wc -l "\$1"\n', daemon.run("show", "a.csv").stdout)
