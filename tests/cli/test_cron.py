"""spoold-cron, called as cron calls it. tests/acceptance/test_mail.py has the real cron."""

import re
import subprocess

import pytest

from tests.rigs.waiting import PATIENCE


@pytest.fixture
def cron(daemon):
    (link := daemon.root / "spoold-cron").symlink_to(daemon.command[0])

    def run(line, stdin="", **env):
        done = subprocess.run(
            [link, "-c", line],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            env=daemon.env | {"SHELL": str(link), **env},
            cwd=daemon.scratch,
        )
        return done.returncode, done.stdout, done.stderr

    return run


def test_a_line_is_a_task_that_gives_back_its_output_and_status_and_nothing_else(daemon, cron):
    daemon.start("slots = 1").run("pause")
    line = 'cat; echo "$SHELL $0 # spoold: nice=1" >&2; exit 7 # spoold: name="my job" timeout=2h'
    assert cron(line, "a\nb") == (7, "a\nb", "/bin/sh /bin/sh # spoold: nice=1\n")
    assert daemon.show("my job")["options"] == {"timeout": 7200, "weight": 0}
    assert cron("kill -TERM $$") == (143, "", "")

    daemon.run("resume")
    assert cron("echo $SPOOLD_SLOT", SPOOLD_QUEUE="default") == (0, "1\n", "")


def test_it_says_why_if_spoold_ends_the_line(daemon, cron):
    daemon.start()
    status, _, said = cron("sleep 600 # spoold: timeout=0.1")
    assert (status, said.count("\n")) == (124, 1)
    assert re.search(r"task 1 \(sleep@\w{8}\) timed-out", said)


def test_unique_tells_lines_apart_that_run_the_same_program(daemon, cron):
    daemon.start()
    line = "true {} # spoold: unique delay={}"
    first = daemon.popen([daemon.root / "spoold-cron", "-c", line.format("a", "1h")])
    daemon.until_count("queued", 1)
    assert cron(line.format("a", "1h")) == (1, "", "")
    assert cron(line.format("b", 0)) == (0, "", "")
    assert first.poll() is None


def test_a_line_that_is_skipped_for_a_failure_before_it_says_so(daemon, cron):
    daemon.start().wait(daemon.submit("false", "--name=has the same unique key"), status=1)
    status, output, said = cron("echo hi # spoold: after=1")
    assert (status, output) == (1, "") and "which ended as failed" in said


def test_a_line_that_no_daemon_took_is_run_all_the_same(daemon, cron):
    def check(line, words, **env):
        status, output, said = cron(f"cat; exit 3 {line}", "input", **env)
        assert (status, output, said.count("\n")) == (3, "input", 1)
        assert "running the line itself" in said and words in said

    check("", "no daemon answers")
    daemon.start()
    check("", 'there is no queue "q"', SPOOLD_QUEUE="q")
    check("# spoold: timout=1h", 'Did you mean "timeout"?')
    assert not daemon.tasks()


@pytest.mark.root
def test_a_line_runs_as_its_caller_even_if_the_default_queue_names_a_user(daemon, cron):
    daemon.start("user = 'nobody'")
    assert cron("id -u") == (0, "0\n", "")


def test_different_lines_have_different_names_and_their_programs_job_covers_them(daemon, cron):
    daemon.start(f"[jobs.echo]\nexpect = '1h'\non_failure = '{daemon.mark('alert')}'")
    for line, stdin in [("echo a", ""), ("echo b", ""), ("echo a", "input"), ("echo a", "")]:
        cron(line, stdin)
    names = [task["name"] for task in daemon.tasks()]
    assert len({*names}) == 3 and names[0] == names[3]
    assert all(re.fullmatch("echo@[0-9a-f]{8}", name) for name in names)
    job, line = daemon.json("jobs")
    assert job["last_success_at"] and [run["id"] for run in job["runs"]] == [1, 2, 3, 4]
    assert (line["name"], len(line["runs"])) == (names[0], 2)
    cron("echo a; false")
    daemon.until_marked("alert")


def test_spoold_shell_names_the_real_shell_with_a_daemon_and_without(daemon, cron):
    line, bash = "false &>/dev/null && echo removed; echo $SHELL", {"SPOOLD_SHELL": "/bin/bash"}
    assert cron(line, **bash)[:2] == (0, "/bin/bash\n")
    daemon.start()
    assert cron(line, **bash) == (0, "/bin/bash\n", "")
    assert "Name a real shell" in cron(line, SPOOLD_SHELL="/usr/bin/spoold-cron")[2]


def test_a_line_shows_in_ps_as_often_as_under_a_shell(daemon, cron):
    (script := daemon.scratch / "count").write_text(
        '#!/bin/sh\ncat /proc/[0-9]*/cmdline >seen 2>/dev/null; grep -acz "$0" seen'
    )
    script.chmod(0o755)
    plain = subprocess.check_output(["/bin/sh", "-c", script], cwd=daemon.scratch, text=True)
    assert cron(str(script))[1] == plain
    daemon.start()
    assert cron(str(script))[1] == plain
