"""Fan-outs that take their slots from a real daemon's queue."""

import os
import shlex
import signal
import socket
from contextlib import closing
from datetime import datetime

import pytest

from spoold.errors import Refusal
from spoold.protocol.queries import Status
from spoold.protocol.slots import Borrow, SlotUpdate
from spoold.protocol.transport import Transport
from tests.rigs.processes import is_alive, stat
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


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


# Two such jobs fill both slots. Each writes two lines that are far longer than a pipe holds.
BIG = "sh -c 'meet 2 $0; printf \"%0200000d\\n\" 1 2'"
WRITERS = {
    "xargs": f"seq 2 | spoold xargs -n1 -P2 {BIG}",
    "xargs and a filter": f"seq 2 | spoold xargs -n1 -P2 {BIG} | tr 0 1 | cat",
    "parallel -u": f"spoold parallel -u -q {BIG} ::: 1 2",
    "spoold_slot": f"{{ for n in 1 2; do spoold_slot; {BIG} $n & done; wait; }}",
}
READERS = {
    "parallel": "spoold parallel echo ::: x </dev/null",
    "submit --wait": "spoold submit --wait -- echo x",
    "wait": 'spoold wait "$(spoold submit true)"; echo x',
    "spoold_go": "spoold_go echo x",
    "spoold_slot": "spoold_slot; echo x & wait",
    "sem": "spoold sem --fg echo x </dev/null",
}


@pytest.mark.rig
@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        *(("xargs", reader) for reader in READERS),
        ("xargs and a filter", "submit --wait"),
        ("parallel -u", "parallel"),
        ("spoold_slot", "spoold_go"),
        ("spoold_slot", "submit --wait"),
    ],
)
def test_a_loop_gets_a_slot_from_the_jobs_that_are_stalled_on_its_input(
    terminal, serve, writer, reader
):
    serve(slots=2)
    loop = f'while [ "$(head -c 200001 | wc -c)" != 0 ]; do {READERS[reader]}; done'
    code = f'eval "$(spoold shell)"; {WRITERS[writer]} | {loop}; spoold_wait'
    assert terminal.output(code) == "x\n" * 4


@pytest.mark.parametrize("writer, reader", [("", "setsid -w"), ("setsid -w", "")])
def test_a_pipeline_may_span_sessions(terminal, serve, writer, reader):
    serve(slots=1)
    loop = "sh -c 'read -r _; spoold submit --wait -- echo x; wc -l'"
    code = f"echo 100000 | {writer} spoold xargs seq | {reader} {loop}"
    assert terminal.output(code) == "x\n99999\n"


def test_a_stalled_job_that_cannot_lend_its_slot_is_a_trouble_while_work_waits(terminal, serve):
    daemon = serve(slots=1)
    ours, theirs = socket.socketpair()  # no slot is lent through a socket
    with theirs:
        process = terminal.start("echo 200000 | spoold xargs seq", stdout=theirs)
    daemon.until_count("running", 1)
    other = terminal.start("spoold submit --wait -- true")
    until(lambda: daemon.ask(Status())["troubles"])
    assert "task 1 (seq) is stalled" in daemon.run("status", status=None).stdout
    assert other.poll() is None
    with ours, ours.makefile() as output:
        assert len(output.readlines()) == 200000
    assert terminal.finish(process).returncode == terminal.finish(other).returncode == 0
    assert not daemon.ask(Status())["troubles"]


def test_two_loops_of_one_script_joined_by_a_pipe_share_its_slot(terminal):
    code = """
    eval "$(spoold shell -j1 --queue '')"
    for n in 1 2; do spoold_slot; seq -f %050000g 4 & done |
        while read -r _; do spoold_go echo x; done
    spoold_wait"""
    assert terminal.output(code) == "x\n" * 8


@pytest.mark.parametrize("reader", ["xargs", "parallel"])
def test_a_pipeline_of_fan_outs_shares_one_slot(terminal, serve, reader):
    daemon = serve(slots=1)
    stages = f"spoold xargs -n1 seq -f %01000g | spoold {reader} -n 100 echo | spoold xargs echo"
    pipeline = f"echo 300 300 | {stages} | wc -w"
    assert terminal.output(pipeline) == "600\n"
    daemon.drop("nested.sh", as_script(terminal, pipeline))
    daemon.wait("nested.sh")
    assert daemon.log("nested.sh") == "600\n"


def test_a_job_that_waits_for_its_input_lends_its_slot_to_the_writer(terminal, serve):
    serve(slots=1)
    code = "{ await up; echo a | spoold xargs echo; } | spoold sem --fg 'touch up; cat'"
    assert terminal.output(code) == "a\n"


def test_a_stalled_job_lends_its_slot_to_nobody_else(terminal, serve):
    daemon = serve(slots=1)
    code = """
    echo 1 | spoold xargs sh -c 'touch up; seq 100000' | {
        await up; echo reader | spoold xargs work; await go; wc -l; } &
    await up; echo other | spoold xargs work; wait"""
    process = terminal.start(code)
    daemon.until_count("succeeded", 1)
    daemon.run("status")
    assert terminal.work_log() == ["+ reader", "- reader"]
    terminal.write("go", "")
    assert terminal.finish(process).stdout == "100000\n"


def test_fan_outs_side_by_side_in_a_task_take_turns_in_its_slot(terminal, serve):
    daemon = serve(slots=1)
    code = "for n in 1 2 3; do seq 3 | spoold xargs -n1 work & done; wait"
    daemon.drop("outer.sh", as_script(terminal, code))
    daemon.wait("outer.sh")
    assert (len(terminal.work_log()), terminal.peak()) == (18, 1)


def test_a_task_that_has_no_slot_lends_none(terminal, serve):
    daemon = serve(slots=1)
    code = "seq 6 | spoold xargs -n1 -P3 work"
    daemon.drop("outer.sh", "# spoold: weight=0\n" + as_script(terminal, code))
    daemon.wait("outer.sh")
    assert (len(terminal.work_log()), terminal.peak()) == (12, 1)


def test_short_commands_that_reuse_slots_are_each_recorded_and_let_others_in(terminal, serve):
    daemon = serve(slots=2)
    job = "sh -c 'echo + >>work.log; echo - >>work.log; exit $(($0 % 2))'"
    process = terminal.start(f"{{ seq 0 299; await go; }} | spoold xargs -n1 -P2 {job}")
    until(lambda: len(terminal.work_log()) > 100)
    daemon.restart(signal.SIGKILL)
    daemon.drop("other.sh", as_script(terminal, "work other; touch go"))
    assert terminal.finish(process).returncode == 123
    borrowed = [task for task in daemon.tasks() if task["name"] == "sh"]
    # One that reuses a slot may pass one that has yet to be granted its own.
    results = sorted((int(task["command"][-1].split()[-1]), task["exit_code"]) for task in borrowed)
    assert results == [(number, number % 2) for number in range(300)]
    assert terminal.peak() <= 2


def test_a_command_in_a_reused_slot_can_lend_it_at_once(terminal, serve):
    serve(slots=1)
    job = "sh -c '[ $(($0 % 20)) != 0 ] || spoold submit --wait -- echo $0'"
    assert terminal.output(f"seq 60 | spoold xargs -n1 {job}") == "20\n40\n60\n"


def test_a_fan_out_waits_for_a_rate_and_a_pause(terminal, daemon):
    terminal.environment["SPOOLD_ROOT"] = str(daemon.root)
    daemon.start('[queues.default]\nslots = 2\nrate = "4/s"')
    daemon.run("pause")
    process = terminal.start("seq 9 | spoold xargs -n1 -P2 true")
    daemon.run("status")
    assert not daemon.tasks()
    daemon.run("resume")
    assert terminal.finish(process).returncode == 0
    starts = [datetime.fromisoformat(task["started_at"]).timestamp() for task in daemon.tasks()]
    assert len(starts) == 9
    assert all(late - early >= 1 for early, late in zip(starts, starts[4:], strict=False))


def test_a_suspended_fan_out_whose_jobs_have_ended_holds_no_slot(terminal, serve):
    daemon = serve(slots=2)
    job = "sh -c 'touch up$0; await go; work $0; exit $0'"
    process = terminal.start(f"exec spoold xargs -n1 -P4 {job} <<<'0 1 2 3'")
    terminal.await_file("up0")
    terminal.await_file("up1")
    process.send_signal(signal.SIGSTOP)
    terminal.write("go", "")
    for name in "ab":
        daemon.drop(f"{name}.sh", as_script(terminal, f"meet 2 {name}; await end"))
    until(lambda: len([*terminal.directory.glob("met/*")]) == 2)
    process.send_signal(signal.SIGCONT)
    daemon.run("status")
    assert not (terminal / "up2").exists()
    terminal.write("end", "")
    assert terminal.finish(process).returncode == 123
    assert len(terminal.work_log()) == 8


def test_cancel_ends_a_borrowed_command_and_the_fan_out_goes_on(terminal, serve, fan_out):
    daemon = serve(slots=1)
    process = terminal.start(fan_out("[ $1 != 1 ] || linger a", 2))
    pid = terminal.pid_of("a")
    daemon.run("cancel", 1)
    assert terminal.finish(process).returncode != 0
    assert not is_alive(pid) and daemon.tasks()[0]["state"] == "cancelled"


def test_cancel_ends_a_job_of_spoold_slot(terminal, serve):
    daemon = serve(slots=1)
    process = terminal.start('eval "$(spoold shell)"; spoold_slot; linger a & wait $!')
    terminal.pid_of("a")
    daemon.run("cancel", 1)
    assert terminal.finish(process).returncode == 128 + signal.SIGTERM
    daemon.until_count("cancelled", 1)


def test_cancel_ends_the_command_of_a_suspended_fan_out(terminal, serve):
    daemon = serve(slots=1)
    process = terminal.start("exec spoold xargs linger <<<a")
    pid = terminal.pid_of("a")
    until(lambda: stat(process.pid)[0] == "S")
    os.killpg(process.pid, signal.SIGSTOP)
    until(lambda: stat(process.pid)[0] == "T")
    daemon.run("cancel", 1)
    daemon.until_count("cancelled", 1)
    assert not is_alive(pid)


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


def borrow_by_hand(daemon):
    """Return a connection that holds a slot under the key 1, and does nothing by itself."""
    transport = Transport(daemon.paths)
    transport.ask(Borrow("default", None, None))
    transport.ask(SlotUpdate([(1, "name", "command", 1, 0, 0)], [], [], []))
    return closing(transport)


@pytest.mark.rig
def test_cancel_takes_the_slot_from_a_fan_out_that_does_not_answer(serve):
    daemon = serve(slots=1)
    with borrow_by_hand(daemon):
        daemon.run("cancel", 1)
        daemon.until_count("cancelled", 1)


def test_a_slot_is_reused_only_once_and_only_with_the_result_of_its_last_command(serve):
    daemon = serve(slots=1)
    reuses = [(key, "name", "command", former, 0) for key, former in [(2, 1), (3, 1), (4, 9)]]
    with borrow_by_hand(daemon) as transport:
        transport.ask(SlotUpdate([], reuses, [], [(1, "exit", 0, None, 0)]))
        assert [task["state"] for task in daemon.tasks()] == ["succeeded", "running"]
        with pytest.raises(Refusal, match="garbled"):
            transport.ask(
                SlotUpdate([], [(5, "name", "command", 2, 0)], [], [(2, "?", 0, None, 0)])
            )
        assert [task["state"] for task in daemon.tasks()] == ["succeeded", "running"]


def test_a_job_whose_status_only_its_script_knows_is_never_recorded_as_a_success(serve):
    daemon = serve(slots=1)
    with borrow_by_hand(daemon) as transport:
        transport.ask(SlotUpdate([], [], [], [(1, "exit", None, None, 0)]))
    assert daemon.show(1)["state"] == "released"
    assert daemon.counts()["released"] == 1 and daemon.counts()["succeeded"] == 0
    assert "released" in daemon.run("list").stdout + daemon.run("timeline").stdout
    daemon.wait()
