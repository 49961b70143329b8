"""`log_output`: what tasks print, in the daemon's log."""

import os
import pty
import re
import signal
import subprocess

import pytest

from tests.rigs.waiting import PATIENCE, until

pytestmark = pytest.mark.slow


def logged(daemon, name):
    return re.findall(rf"(?m)^\S+ \S+ task \d+ \({name}\) (std...: .*)$", daemon.journal())


def test_each_line_is_logged_as_text_before_the_end_of_its_attempt(daemon):
    daemon.start("log_output = true")
    script = r"printf 'one\r\n\n\033[2J\377\n'; printf 'no end' >&2; exit 1"
    daemon.submit(script, "--name", "a", "--retries", "1", "--retry-delay", "0")
    until(lambda: re.search("ended after .*: failed", daemon.journal()))

    lines = ["stdout: one", "stdout: ", r"stdout: \x1b[2J\xff", "stderr: no end"]
    assert logged(daemon, "a") == lines * 2
    words = re.findall(r"\(a\) (?:in queue default )?(started|ended|std)", daemon.journal())
    assert words == ["started", *["std"] * 4, "ended"] * 2


def test_a_job_outranks_its_queue_for_every_task_of_its_batch(daemon):
    (batch := daemon.scratch / "steps.tasks").write_text("echo from-batch\n")
    daemon.start(f"""
        [queues.loud]
        log_output = true
        [jobs.on]
        command = "{batch}"
        log_output = true
        [jobs.off]
        command = "echo from-off"
        queue = "loud"
        log_output = false
    """)
    for job in ("on", "off"):
        daemon.run("submit", "--job", job)
    daemon.submit("echo from-default")
    daemon.submit("echo from-loud", "--queue", "loud")
    daemon.wait()
    daemon.stop()
    assert sorted(re.findall(r"from-(\w+)", daemon.journal())) == ["batch", "loud"]


def test_a_restart_neither_repeats_nor_skips_a_line(daemon):
    daemon.start("log_output = true")
    script = f"echo before; {daemon.gate()}; echo between; {daemon.mark('done')}"
    daemon.submit(script, "--name", "a")
    until(lambda: logged(daemon, "a"))
    daemon.stop(signal.SIGUSR2)
    daemon.open()
    daemon.until_marked("done")
    daemon.start().wait()
    daemon.stop()
    assert logged(daemon, "a") == ["stdout: before", "stdout: between"]


def test_a_flood_is_cut_short_and_silences_no_other_task(daemon):
    daemon.start("log_output = true\nslots = 2")
    daemon.submit(f"seq 300000; {daemon.gate()}", "--name", "flood")
    until(lambda: "(flood) is cut short here" in daemon.journal())
    daemon.wait(daemon.submit("seq 500", "--name", "quiet"))
    daemon.open()
    daemon.wait()
    daemon.stop()

    assert len(logged(daemon, "quiet")) == 500
    lines = logged(daemon, "flood")
    assert 1000 < len(lines) < 10_000
    assert lines == [f"stdout: {number + 1}" for number in range(len(lines))]
    assert daemon.log("flood").count("\n") == 300_000


def test_a_log_that_nobody_reads_holds_nothing_up_and_keeps_the_daemons_own_entries(daemon):
    daemon.configure("log_output = true")
    process = daemon.popen([*daemon.command, "serve"], stderr=subprocess.PIPE)
    until(lambda: os.path.exists(daemon.paths.socket))
    daemon.wait(daemon.submit("seq 300000", "--name", "flood"))
    daemon.wait(daemon.submit("exit 3", "--name", "after"), status=1)
    process.terminate()
    log = process.communicate(timeout=PATIENCE)[1].decode()
    assert re.search(r"\(after\) in queue default ended .*exit status 3", log)
    assert process.returncode == 0


def test_a_terminal_that_nobody_reads_holds_nothing_up(daemon):
    daemon.configure("log_output = true")
    screen, terminal = pty.openpty()
    with open(screen, "rb"), open(terminal, "wb") as stderr:
        daemon.popen([*daemon.command, "serve"], stderr=stderr)
        until(lambda: os.path.exists(daemon.paths.socket))
        daemon.wait(daemon.submit("seq 300000"))
        assert daemon.json("status")["counts"]["succeeded"] == 1
