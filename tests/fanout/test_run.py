import re
import signal
import time

import pytest

from tests.rigs.processes import is_alive


def run_tasks(terminal, text, flags=""):
    terminal.write("b.tasks", text)
    return terminal.run(f"spoold run {flags} b.tasks")


def timeless(text):
    return re.sub(r" in [\d.]+m?s:", " in TIME:", text)


def test_a_failure_skips_later_stages_and_the_summary_says_so(terminal):
    result = run_tasks(terminal, "echo a\nfalse | cat\necho b\nwait\necho c\necho d\n", "-j1")
    assert (result.returncode, result.stdout) == (1, "a\nb\n")
    assert timeless(result.stderr).splitlines() == [
        "spoold: 5 tasks in TIME: 2 succeeded, 1 failed, 2 skipped",
        "  failed: b.tasks:2 (false | cat): exit status 1",
        "  skipped: stage 2 of b.tasks: stage 1 did not succeed",
    ]


@pytest.mark.parametrize(("header", "flag"), [("# spoold: keep_going", ""), ("", "--keep-going")])
def test_keep_going_runs_later_stages_and_still_fails(terminal, header, flag):
    result = run_tasks(terminal, f"{header}\nkill -KILL $$\nwait\necho later\n", flag)
    assert (result.returncode, result.stdout) == (1, "later\n")
    assert "killed by SIGKILL" in result.stderr


def test_a_stage_waits_for_the_last_ones_background_jobs(terminal):
    run_tasks(terminal, "(work a; work a) >/dev/null 2>&1 & true\nwork a\nwait\nwork b\n", "-j4")
    assert "".join(line[-1] for line in terminal.work_log()) == "aaaaaabb"


def test_a_detached_process_is_left_running(terminal):
    assert run_tasks(terminal, "setsid linger a & true").returncode == 0
    assert is_alive(terminal.pid_of("a"))


def test_each_tasks_output_is_kept_together(terminal):
    lines = "".join(f"echo {name}1; meet 2 {name}; echo {name}2\n" for name in "ab")
    assert run_tasks(terminal, lines, "-j2").stdout in ("a1\na2\nb1\nb2\n", "b1\nb2\na1\na2\n")


def test_quiet_says_nothing_when_all_goes_well_in_the_end(terminal):
    lines = "echo out; echo err >&2\necho try; [ $SPOOLD_ATTEMPT = 2 ]"
    result = run_tasks(terminal, lines, "--quiet --retries 1 --retry-delay 0")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_quiet_shows_the_output_of_what_failed(terminal):
    result = run_tasks(terminal, "echo fine\necho bad; echo why >&2; false", "--quiet")
    assert (result.returncode, result.stdout) == (1, "bad\n")
    assert timeless(result.stderr).startswith("why\nspoold: 2 tasks in TIME: 1 succeeded, 1 failed")


def test_a_task_that_waits_to_retry_holds_no_slot(terminal):
    terminal.write("b.tasks", "# spoold: retries=1 retry_delay=1h\nfalse\nlinger other\n")
    process = terminal.start("exec spoold run -j1 b.tasks")
    terminal.pid_of("other")
    process.terminate()
    result = terminal.finish(process)
    assert result.returncode == -signal.SIGTERM
    assert "retrying in 1h" in result.stderr
    assert "1 interrupted" in result.stderr


def test_retries_are_counted(terminal):
    result = run_tasks(terminal, "echo $SPOOLD_ATTEMPT; exit 4", "--retries 2 --retry-delay 1ms")
    assert result.stdout == "1\n2\n3\n"
    assert "exit status 4 (3 attempts)" in result.stderr


def test_a_timeout_kills_what_ignores_term(terminal):
    result = run_tasks(terminal, "trap '' TERM; linger a & true", "--timeout 2 --kill-after 10ms")
    assert result.returncode == 1
    assert "timed-out: b.tasks:1" in result.stderr
    assert not is_alive(terminal.pid_of("a"))


def test_a_directory_runs_in_stages_of_natural_order(terminal):
    for name in ("10-last/a.sh", "2-next/a", "a.sh", "a.sh~", "notes/a.sh"):
        terminal.write(f"d/{name}", f"echo {name}")
    result = terminal.run("spoold run -j4 d")
    assert result.stdout.split() == ["a.sh", "2-next/a", "10-last/a.sh"]
    assert "notes" in result.stderr


@pytest.mark.parametrize("given", ["d", "d/*"])
def test_a_higher_priority_starts_first(terminal, given):
    for name, priority in ("a", 0), ("b", 5), ("c", -1), ("d", 5):
        terminal.write(f"d/{name}", f"# spoold: priority={priority}\necho {name}")
    assert terminal.output(f"spoold run -j1 {given}").split() == list("bdac")


def test_a_heavy_task_runs_alone(terminal):
    for name, weight in ("a", 2), ("b", 2), ("c", 99), ("d", 1):
        terminal.write(f"d/{name}", f"# spoold: weight={weight}\nwork {name}")
    terminal.output("spoold run -j3 d")
    assert (len(terminal.work_log()), terminal.peak()) == (8, 1)


def test_flags_outrank_the_header(terminal):
    terminal.write("sub/file", "")
    terminal.write("a.sh", "# spoold: cwd=sub nice=19 env=A=1 env=B=1\necho * $(nice) $A $B")
    assert terminal.output("spoold run --env B=2 a.sh") == "file 19 1 2\n"


def test_a_delay_is_waited_out_and_holds_no_slot(terminal):
    terminal.write("a.sh", "# spoold: delay=0.3\ndate +%s.%N")
    terminal.write("b.sh", "# spoold: delay=1h\ntouch ran")
    began = time.time()
    process = terminal.start("exec spoold run -j1 b.sh a.sh")
    assert float(process.stdout.readline()) - began >= 0.3
    assert not (terminal / "ran").exists()


@pytest.mark.parametrize("given", ["d", "d/1-x/a.sh"])
def test_a_script_runs_in_place_so_it_finds_its_neighbours(terminal, given):
    terminal.write("d/1-x/.settings", "found")
    terminal.write("d/1-x/a.sh", 'cat "$(dirname "$0")/.settings"')
    assert terminal.output(f"spoold run {given}") == "found"


def test_scripts_of_every_kind_run_as_they_would_if_dropped(terminal):
    terminal.write("a (1).sh", '\ufeff\r\n#!/bin/sh\r\necho "${0##*/}"\r\n')
    terminal.write("b.py", "print('python')")
    terminal.write("c.tasks", f"echo {'x' * 200_000} | wc -c")
    shown = terminal.output("cp /bin/uname d; chmod -x d; spoold run -j1 [a-d]*")
    assert shown.splitlines() == ["a (1).sh", "python", "200001", "Linux"]
    assert not list(terminal.directory.parent.glob("spoold-*"))


@pytest.mark.parametrize(
    ("text", "named"),
    [("#!/no/such/shell\n", "/no/such/shell"), ("# spoold: cwd=nowhere\ntrue", "nowhere")],
)
def test_a_task_that_cannot_start_says_what_is_missing(terminal, text, named):
    terminal.write("a.sh", text)
    result = terminal.run("spoold run a.sh")
    assert result.returncode == 1
    assert re.search(f"it could not start: .*{named}: No such file", result.stderr)


@pytest.mark.parametrize(
    ("name", "text", "flags", "named"),
    [
        ("b.sh", "# spoold: memory=1G\ntrue", "", "memory"),
        ("b.tasks", "# spoold: unique\ntrue", "", "unique"),
        ("b.sh", "true", "--after x", "after"),
        ("b.sh", "true", "--cpu 1", "cpu"),
        ("b.sh", "# spoold: timeuot=1\ntrue", "", "timeout"),
        ("b.tasks", "true\nsleep 1 &", "", "line 2"),
        ("b.csv", "1,2", "", "not a script"),
    ],
)
def test_a_mistake_anywhere_is_named_and_nothing_runs(terminal, name, text, flags, named):
    terminal.write("a.sh", "touch ran")
    terminal.write(name, text)
    result = terminal.run(f"spoold run {flags} a.sh {name}")
    assert result.returncode in (1, 2)
    assert named in result.stderr
    assert not (terminal / "ran").exists()


def test_progress_is_shown_on_a_terminal(terminal):
    terminal.write("b.tasks", "false\nawait go\n")
    process, screen = terminal.start_on_screen("spoold run b.tasks")
    screen.read_until(b"1/2 done, 1 failed, 1 running")
    terminal.write("go", "")
    screen.read_until(b"\r\x1b[Kspoold: 2 tasks")
    assert process.wait() == 1


def test_a_server_of_one_task_is_no_part_of_the_next(terminal):
    lines = "true\nnohup linger a >/dev/null 2>&1 & await a.pid\nsleep 600"
    result = run_tasks(terminal, lines, "-j1 --timeout 3")
    assert "2 succeeded, 1 timed-out" in result.stderr
    assert is_alive(terminal.pid_of("a"))


def test_it_says_so_when_it_runs_a_directory_in_which_nothing_is_executable(terminal):
    terminal.write("d/a.sh", "echo ran")
    result = terminal.run("chmod -x d/a.sh; spoold run d")
    assert result.stdout == "ran\n" and "although none is executable" in result.stderr
    assert "executable" not in terminal.run("chmod +x d/a.sh; spoold run d").stderr
