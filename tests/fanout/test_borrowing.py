"""Fan-outs that take their slots from a real daemon's queue."""

import os
import shlex
import signal

import pytest

from tests.rigs.waiting import until


@pytest.fixture(autouse=True)
def _queue_named(terminal):
    terminal.environment["SPOOLD_QUEUE"] = "default"


def as_script(terminal, code):
    """For a drop, which has none of the terminal's settings."""
    settings = [f"{name}={terminal.environment[name]}" for name in ("PATH", "WORK_LOG")]
    return f"export {shlex.join(settings)}; cd {shlex.quote(str(terminal.directory))}\n{code}\n"


def test_the_history_has_each_command_and_its_result(terminal, serve, fan_out):
    daemon = serve(slots=1)
    assert terminal.run(fan_out("work $1; exit $(($1 - 1))", 3)).returncode != 0
    history = [(task["state"], task["exit_code"]) for task in daemon.tasks()]
    assert history == [("succeeded", 0), ("failed", 1), ("failed", 2)]
    assert terminal.peak() == 1
    assert "./job 2" in daemon.run("show", 2).stdout
    assert "job 2" not in daemon.journal()


def test_with_no_daemon_nothing_runs(terminal, fan_out):
    terminal.environment["SPOOLD_ROOT"] = str(terminal / "none")
    assert terminal.run(fan_out("touch ran", 1)).returncode == 69
    assert not (terminal / "ran").exists()


def test_an_empty_queue_flag_outranks_the_variable(terminal):
    assert terminal.output("spoold xargs --root none --queue '' echo", "alone") == "alone\n"


def test_the_queues_slots_are_the_default_for_jobs(terminal, serve):
    serve(slots=(slots := os.cpu_count() + 1))
    assert terminal.output(f"seq {slots} | spoold parallel meet {slots}") == ""


@pytest.mark.parametrize("how", [signal.SIGUSR2, signal.SIGKILL], ids=["restart", "crash"])
def test_three_fan_outs_and_drops_keep_the_cap_across_a_restart(terminal, serve, how):
    daemon = serve(slots=3)
    # x5 and p5 hold their slots until the new daemon has had time to overfill.
    job = 'echo "+ $1" >>work.log; [[ $1 != ?5 ]] || await go; sleep 0.02; echo "- $1" >>work.log'
    terminal.write("job", f"#!/bin/bash\n{job}\n").chmod(0o755)
    fan_outs = [
        terminal.start(command)
        for command in (
            "seq -f x%g 12 | spoold xargs -n1 -P3 ./job",
            "seq -f p%g 12 | spoold parallel -j3 ./job",
            'eval "$(spoold shell -j3)"; for i in s{10..21}; do spoold_go ./job $i; done\n'
            "await go; spoold_go ./job s22; spoold_wait",
        )
    ]
    until(lambda: {"+ x5", "+ p5", "+ s10"} <= set(terminal.work_log()))
    for number in range(10, 22):
        daemon.drop(f"{number}.sh", as_script(terminal, f"./job d{number}"))
        if number == 15:
            daemon.restart(how)
    until(lambda: "- d21" in terminal.work_log())
    terminal.write("go", "")
    assert [terminal.finish(process).returncode for process in fan_outs] == [0, 0, 0]
    daemon.wait()
    assert len(terminal.work_log()) == len(set(terminal.work_log())) == 2 * 49
    assert terminal.peak() == 3
    assert [task["state"] for task in daemon.tasks()] == ["succeeded"] * 49


def test_a_killed_command_gives_its_slot_back(terminal, serve, fan_out):
    daemon = serve(slots=1)
    process = terminal.start(fan_out("exec linger $1", 1))
    pid = terminal.pid_of("1")
    daemon.drop("next.sh", "true")
    os.kill(pid, signal.SIGKILL)
    daemon.wait("next.sh")
    assert terminal.finish(process).returncode != 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["KILL", "Ctrl-C"])
def test_a_killed_borrower_gives_its_slots_back(terminal, serve, fan_out, number):
    daemon = serve(slots=1)
    process = terminal.start(fan_out("exec linger $1", 3))
    terminal.pid_of("1")
    daemon.drop("next.sh", "true")
    os.killpg(process.pid, number)
    daemon.wait("next.sh")
    assert process.wait() == -number
    assert daemon.tasks()[0]["state"] in ("failed", "interrupted")
    assert not (terminal / "2.pid").exists()


def test_nested_fan_outs_finish_on_one_slot(terminal, serve, fan_out):
    daemon = serve(slots=1)
    job = "seq 2 | spoold xargs -P2 -I% spoold parallel -j2 work $1.%.{} ::: a b"
    daemon.drop("outer.sh", as_script(terminal, fan_out(job, 2)))
    daemon.wait("outer.sh")
    assert (len(terminal.work_log()), terminal.peak()) == (16, 1)


def test_a_function_that_fans_out_borrows_too(terminal, serve):
    daemon = serve(slots=1)
    del terminal.environment["SPOOLD_QUEUE"]
    terminal.output(
        'eval "$(spoold shell -j2 --queue default)"\n'
        'inner() { spoold_go work "$1"a; spoold_go work "$1"b; spoold_wait; }\n'
        "spoold_go inner 1; spoold_go inner 2; spoold_wait"
    )
    assert (len(daemon.tasks()), terminal.peak()) == (6, 1)


@pytest.mark.parametrize("reader", ["xargs -n 20000", "parallel -n 10000"])
def test_two_fan_outs_joined_by_a_pipe_share_one_slot(terminal, serve, reader):
    serve(slots=1)
    pipeline = f"echo 60000 60000 | spoold xargs -n1 seq | spoold {reader} echo | wc -w"
    assert terminal.output(pipeline) == "120000\n"


def test_a_while_read_loop_shares_one_slot_with_the_fan_out_that_feeds_it(terminal, serve):
    serve(slots=1)
    code = """
    eval "$(spoold shell)"
    echo 1 | spoold xargs -I{} seq -f %010000g 50 | while read -r n; do spoold_go echo x; done
    spoold_wait"""
    assert terminal.output(code) == "x\n" * 50


def test_no_slot_is_held_while_input_is_awaited_or_output_is_unread(terminal, serve):
    daemon = serve(slots=1)
    process = terminal.start("exec spoold parallel seq")
    process.stdin.write(b"100000\n")
    process.stdin.flush()
    daemon.until_count("succeeded", 1)
    assert len(terminal.finish(process).stdout.split()) == 100000


def test_if_the_daemon_stays_away_running_commands_finish_and_no_more_start(terminal, serve):
    daemon = serve(slots=4)
    terminal.write("job", '#!/bin/sh\ntouch "$1"; await go; echo "$1"').chmod(0o755)
    terminal.write("b.tasks", "./job r1\n./job r2")
    fan_outs = {
        "x": "echo x1 x2 | spoold xargs -n1 ./job",
        "p": "spoold parallel -j1 ./job ::: p1 p2",
        "r": "spoold run -j1 b.tasks",
        "s": 'eval "$(spoold shell -j1)"; spoold_go ./job s1; spoold_go ./job s2; spoold_wait',
    }
    processes = {name: terminal.start(command) for name, command in fan_outs.items()}
    for name in processes:
        terminal.await_file(f"{name}1")
    daemon.kill()
    terminal.write("go", "")
    for name, process in processes.items():
        result = terminal.finish(process)
        assert (result.returncode, result.stdout) == (69, f"{name}1\n")
