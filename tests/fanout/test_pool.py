"""What holds under every front end."""

import os
import signal

import pytest

from tests.rigs.processes import is_alive
from tests.rigs.waiting import until


def test_the_slots_are_filled_and_never_passed(terminal, fan_out):
    terminal.output(fan_out("meet 2 $1; work $1", 8))
    assert sorted(terminal.work_log()) == [f"{sign} {n}" for sign in "+-" for n in range(1, 9)]
    assert terminal.peak() <= 2


def test_a_job_starts_as_soon_as_any_other_ends(terminal, fan_out):
    terminal.output(fan_out("touch $1; [ $1 != 1 ] || await 5", 5))
    assert (terminal / "5").exists()


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGHUP, os.kill)],
    ids=["Ctrl-C", "TERM", "HUP"],
)
def test_a_signal_ends_every_descendant_and_then_the_fan_out(terminal, fan_out, number, send):
    process = terminal.start(fan_out("linger background$1 & linger foreground$1", 4))
    pids = [terminal.pid_of(f"{kind}{n}") for kind in ("background", "foreground") for n in (1, 2)]
    send(process.pid, number)
    assert terminal.finish(process).returncode == -number
    until(lambda: not any(map(is_alive, pids)))
    assert not list(terminal.directory.glob("*[34].*"))


def test_a_job_keeps_the_callers_directory_environment_and_session(terminal, fan_out):
    job = "echo $PWD $WORD ${LC_CTYPE-unset} $(cut -d' ' -f6 /proc/$$/stat); cat"
    process = terminal.start(f"unset LANG; export WORD=kept; {fan_out(job, 1)}", stdin=-3)
    assert terminal.finish(process).stdout == f"{terminal.directory} kept unset {process.pid}\n"


def test_a_job_has_no_stray_descriptors_and_dies_of_a_broken_pipe(terminal, fan_out):
    job = "ls /proc/self/fd; yes | true; echo ${PIPESTATUS[0]}"
    assert terminal.output(fan_out(job, 1)).split() == ["0", "1", "2", "3", "141"]


def test_a_second_ctrl_c_kills_what_ignores_term(terminal):
    job = "trap 'touch warned' TERM; trap '' INT; echo $$ >job.pid; while :; do sleep 0.01; done"
    process = terminal.start(["spoold", "xargs", "sh", "-c", job], stdin=-3)
    until(lambda: (terminal / "job.pid").exists() and (terminal / "job.pid").read_text())
    process.send_signal(signal.SIGINT)
    terminal.await_file("warned")
    process.send_signal(signal.SIGINT)
    assert terminal.finish(process).returncode == -signal.SIGINT
    assert not is_alive(terminal.pid_of("job"))


def test_a_signal_that_the_caller_ignores_stays_ignored(terminal):
    process = terminal.start("exec nohup spoold xargs sh -c 'touch up; await go; echo done'")
    process.stdin.close()
    terminal.await_file("up")
    os.killpg(process.pid, signal.SIGHUP)
    terminal.write("go", "")
    assert (process.stdout.read(), process.wait()) == (b"done\n", 0)


def test_a_signal_spares_a_daemon_that_an_earlier_job_started(terminal):
    process = terminal.start(["spoold", "parallel", "-j1", ":::", "setsid -f linger a", "linger b"])
    daemon, job = terminal.pid_of("a"), terminal.pid_of("b")
    process.terminate()
    assert terminal.finish(process).returncode == -signal.SIGTERM
    assert is_alive(daemon)
    assert not is_alive(job)


@pytest.mark.parametrize("tool", ["xargs -n1", "parallel"])
def test_work_starts_and_is_reaped_while_input_is_awaited(terminal, tool):
    process = terminal.start(f"exec spoold {tool} linger")
    process.stdin.write(b"first\n")
    process.stdin.flush()
    pid = terminal.pid_of("first")
    os.kill(pid, signal.SIGKILL)
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert terminal.finish(process).returncode != 0


def peak_memory(terminal, producer, fan_out):
    """In KiB. It is read while the fan-out waits for the end of its input."""
    for name in ("consumed", "measured"):
        (terminal / name).unlink(missing_ok=True)
    feed = f"{producer}; touch consumed; await measured"
    process = terminal.start(f"exec spoold {fan_out} < <({feed}) >/dev/null")
    terminal.await_file("consumed")
    with open(f"/proc/{process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    terminal.write("measured", "")
    assert terminal.finish(process).returncode == 0
    return peak


@pytest.mark.parametrize(
    ("fan_out", "lines"),
    # The first number must be well past the input that fills a pipe and the first commands.
    [("xargs true", (100_000, 400_000)), ("parallel -k --dry-run true", (15_000, 40_000))],
)
def test_memory_does_not_grow_with_the_input(terminal, fan_out, lines):
    few, many = (peak_memory(terminal, f"seq -f %012.0f {count}", fan_out) for count in lines)
    assert many - few < 2048


def test_memory_does_not_grow_with_output_that_nobody_reads_yet(terminal):
    job = "head -c 100M /dev/zero; grep VmHWM /proc/$PPID/status >peak.new; mv peak.new peak; :"
    process = terminal.start(["spoold", "parallel", "--line-buffer", job, ":::", "x"])
    terminal.await_file("peak")
    assert int((terminal / "peak").read_text().split()[1]) < 50 * 1024
    assert sum(map(len, iter(process.stdout.read1, b""))) == 100 << 20


@pytest.mark.parametrize("tool", ["xargs", "xargs -0", "parallel"])
def test_endless_input_with_no_delimiter_is_refused(terminal, tool):
    result = terminal.run(f"yes x | tr -d '\\n' | spoold {tool} true")
    assert result.returncode == (255 if tool == "parallel" else 1)
    assert "too long" in result.stderr


def test_a_reader_that_leaves_ends_the_jobs_and_the_fan_out(terminal):
    jobs = "'linger a' 'await a.pid; seq 99999'"
    result = terminal.run(f"set -o pipefail; spoold parallel -j2 ::: {jobs} | head -1")
    assert (result.stdout, result.returncode) == ("1\n", 128 + signal.SIGPIPE)
    assert not is_alive(terminal.pid_of("a"))


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-"])
def test_a_closed_standard_stream_is_borne(terminal, closing):
    terminal.run(f"spoold parallel 'echo a; echo b >&2; touch' ::: ran {closing}")
    assert (terminal / "ran").exists()
