import os
import signal
import subprocess

import pytest

from tests.rigs import needs
from tests.rigs.processes import is_alive, stat
from tests.rigs.tracer import Step, Tracer, resume
from tests.rigs.waiting import until


def script(code, jobs=2):
    return f'set -euo pipefail\neval "$(spoold shell -j {jobs})"\n{code}'


def test_functions_and_unexported_variables_reach_the_command(terminal):
    code = """
    word=kept list=(1 '2 2')
    job() { show "$word" "${list[@]}" "$@"; }
    IFS=:
    spoold_go job '' 'a  b' $'\\n' '$(id)' $'\\xff'
    spoold_wait"""
    assert terminal.output(script(code)) == "<kept><1><2 2><><a  b><\n><$(id)><\udcff>\n"


def test_a_failure_does_not_end_the_loop_and_is_named_once(terminal):
    code = """
    job() { echo "$1"; return "$1"; }
    for status in 0 3 0 4; do spoold_go job "$status"; done
    spoold_wait || echo "first $?"
    spoold_go true
    spoold_wait && echo second"""
    result = terminal.run(script(code, jobs=1))
    assert result.stdout == "0\n3\n0\n4\nfirst 1\nsecond\n"
    assert result.stderr == "spoold: job 3: exit status 3\nspoold: job 4: exit status 4\n"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("false; echo went on", 1),
        ("exit 5", 5),
        ("exec sh -c 'exit 6'", 6),
        ("trap : EXIT; return 7", 7),
        ("no-such-program 2>&-", 127),
        ("kill -KILL $BASHPID", 137),
    ],
)
def test_however_a_function_ends_its_status_is_reported(terminal, body, status):
    result = terminal.run(script(f"job() {{ {body}; }}; spoold_go job; spoold_wait"))
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"spoold: job: exit status {status}\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("./suicide", 137),
        ("exit 5", 5),
        ("exec ./suicide", 137),
        ("eval exit\\ 6", 6),
        ("command exit 7", 7),
        ("source ./suicide", 137),
    ],
)
def test_however_a_program_or_builtin_ends_only_its_status_is_reported(terminal, command, status):
    terminal.write("suicide", "#!/bin/bash\nkill -KILL $BASHPID\n").chmod(0o755)
    result = terminal.run(script(f"spoold_go {command}; spoold_wait"))
    assert (result.returncode, result.stderr) == (1, f"spoold: {command}: exit status {status}\n")


def test_posix_mode_changes_nothing(terminal):
    result = terminal.run(script("set -o posix; spoold_go /bin/echo a; spoold_wait"))
    assert (result.returncode, result.stdout, result.stderr) == (0, "a\n", "")


def test_a_program_has_the_scripts_streams_and_none_of_ours(terminal):
    code = """
    spoold_go sh -c 'readlink /proc/self/fd/0; ls -m /proc/self/fd; echo oops >&2'
    spoold_go no-such-program 2>absent || :
    spoold_go sh -c 'echo deaf' 2>&-
    spoold_wait 2>/dev/null"""
    result = terminal.run(script(code, jobs=1))
    assert (result.stdout, result.stderr) == ("/dev/null\n0, 1, 2, 3\ndeaf\n", "oops\n")
    assert "no-such-program: command not found" in (terminal / "absent").read_text()


@pytest.mark.parametrize(
    "command",
    ["linger a", "job a", "setsid linger a"],
)
def test_a_killed_subshell_takes_its_command_along_and_frees_the_slot(terminal, command):
    code = f"""
    job() {{ linger "$1"; }}
    spoold_go {command}
    await a.pid
    kill -KILL $!; spoold_go echo next; spoold_wait"""
    result = terminal.run(script(code, jobs=1))
    assert (result.returncode, result.stdout) == (1, "next\n")
    assert result.stderr == f"spoold: {command}: killed\n"
    assert not is_alive(terminal.pid_of("a"))


def test_the_wait_is_a_barrier(terminal):
    code = """
    for name in a a a; do spoold_go work $name; done; spoold_wait
    for name in b b; do spoold_go work $name; done; spoold_wait"""
    terminal.output(script(code))
    assert "".join(line[-1] for line in terminal.work_log()) == "aaaaaabbbb"


def test_the_callers_traps_options_and_jobs_are_left_alone(terminal):
    code = """
    set -Eeuo pipefail
    trap 'echo bye' EXIT; trap 'echo oops' ERR; trap : INT TERM
    { await go; exit 9; } & own=$!
    { trap -p; set +o; shopt; jobs -p; } >before
    eval "$(spoold shell)"
    spoold_go false
    spoold_wait || :
    { trap -p; set +o; shopt; jobs -p; } >after
    touch go
    wait $own || echo "own $?"
    wait"""
    assert terminal.output(code) == "own 9\nbye\n"
    assert (terminal / "before").read_text() == (terminal / "after").read_text()


def test_a_command_does_not_eat_the_loops_input(terminal):
    code = 'job() { cat; echo "$1"; }; while read -r x; do spoold_go job $x; done; spoold_wait'
    assert terminal.output(script(code, jobs=1), "a\nb\nc\n") == "a\nb\nc\n"


def test_loops_in_subshells_share_the_slots_and_the_wait(terminal):
    code = """
    loop() { while read -r name; do spoold_go work "$name"; done; spoold_go false "$1"; }
    seq 5 | loop first &
    seq 6 10 | loop second
    wait
    spoold_wait"""
    result = terminal.run(script(code))
    assert sorted(result.stderr.splitlines()) == [
        "spoold: false first: exit status 1",
        "spoold: false second: exit status 1",
    ]
    assert len(terminal.work_log()) == 20
    assert terminal.peak() <= 2


def test_a_command_may_fan_out_in_turn_on_one_slot(terminal):
    code = """
    inner() { spoold_go echo "$1"a; spoold_go echo "$1"b; spoold_wait; }
    spoold_go inner 1; spoold_go inner 2; spoold_wait"""
    assert terminal.output(script(code, jobs=1)).split() == ["1a", "1b", "2a", "2b"]


def test_a_long_command_is_run_and_named(terminal):
    result = terminal.run(script(f"spoold_go test -z {'é' * 3000}; spoold_wait"))
    assert result.stderr == f"spoold: test -z {'é' * 3000}: exit status 1\n"


def test_a_trap_that_returns_does_not_break_the_wait(terminal):
    code = """
    trap 'touch trapped' USR1
    job() { until [[ -e trapped ]]; do kill -USR1 $$; sleep 0.01; done; echo finished; }
    spoold_go job; spoold_wait; echo after"""
    assert terminal.output(script(code)) == "finished\nafter\n"


def test_a_trap_may_wait_while_the_loop_waits_for_a_slot(terminal):
    code = """
    trap 'touch trapped; spoold_wait; echo waited; exit' USR1
    job() { await blocked; kill -USR1 $$; await trapped; echo finished; }
    spoold_go job; touch blocked; spoold_go true; spoold_wait"""
    assert terminal.output(script(code, jobs=1)) == "finished\nwaited\n"


def test_commands_outlive_a_script_that_just_ends_as_they_do_after_an_ampersand(terminal):
    process = terminal.start(
        script("echo $_spoold_broker | cut -d/ -f3; spoold_go sh -c 'await go; echo late'")
    )
    broker = int(process.stdout.readline())
    assert process.wait() == 0
    terminal.write("go", "")
    assert process.stdout.read() == b"late\n"
    until(lambda: not is_alive(broker))


def test_ctrl_c_ends_the_commands_and_the_loop_of_a_script_that_traps_it(terminal):
    code = """
    trap : INT
    spoold_go linger a
    for _ in {1..3000}; do spoold_go touch ran 2>/dev/null || :; done
    spoold_wait"""
    process = terminal.start(script(code, jobs=1))
    pid = terminal.pid_of("a")
    os.killpg(process.pid, signal.SIGINT)
    result = terminal.finish(process)
    assert result.returncode == 1
    assert "interrupted" in result.stderr
    assert not is_alive(pid)
    assert not (terminal / "ran").exists()


def test_no_process_of_ours_keeps_the_scripts_lock(terminal):
    code = 'exec 9>lock; flock 9; eval "$(spoold shell)"; exec 9>&-; flock -w 60 lock echo free'
    assert terminal.output(code) == "free\n"


def test_evaluating_again_changes_the_slots(terminal):
    code = """
    echo $_spoold_broker | cut -d/ -f3
    eval "$(spoold shell -j3)"
    for name in a b c; do spoold_go meet 3 $name; done; spoold_wait
    await go"""
    process = terminal.start(script(code, jobs=1))
    first_broker = int(process.stdout.readline())
    until(lambda: not is_alive(first_broker))
    terminal.write("go", "")
    assert terminal.finish(process).returncode == 0


def test_with_no_daemon_the_eval_fails_and_nothing_runs(terminal):
    code = 'eval "$(spoold shell --root none --queue q)"; echo $?; spoold_go touch ran; echo $?'
    assert terminal.output(code) == "69\n69\n"
    assert not (terminal / "ran").exists()


def test_a_wrong_flag_makes_the_eval_fail(terminal):
    result = terminal.run(script("echo went on", jobs="many"))
    assert (result.returncode, result.stdout) == (2, "")
    assert "--jobs" in result.stderr


def shell(daemon, script, program="bash"):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = daemon.popen([program, "-c", script], **pipes)
    return *process.communicate(), process.returncode


def test_a_second_eval_loses_no_failure(daemon):
    again = 'eval "$(spoold shell)"'
    script = f"set -eu; {again}; spoold_go false; {again}; spoold_wait || echo no; spoold_wait"
    assert shell(daemon, script) == ("no\n", "spoold: false: exit status 1\n", 0)


def test_a_script_may_use_the_usual_descriptors(daemon):
    script = 'eval "$(spoold shell)"; exec 9>a 10>a 11>a 12>a 200>a; spoold_go echo ok; spoold_wait'
    assert shell(daemon, script) == ("ok\n", "", 0)


@pytest.mark.parametrize("program", ["bash", "dash"])
def test_an_eval_without_quotes_says_so(daemon, program):
    out, err, status = shell(daemon, "eval $(spoold shell); echo went on", program)
    assert (out, status) == ("", 2) and "needs quotes" in err


def test_a_subshell_does_not_take_its_siblings_failure(daemon):
    script = f"""
        eval "$(spoold shell -j 2)"
        (spoold_go false; {daemon.mark("a")}; {daemon.gate("c")}; spoold_wait; echo a=$?) &
        until grep -q a trace; do sleep 0.02; done
        (spoold_go true; spoold_wait; echo c=$?; touch c)
        wait
    """
    assert shell(daemon, script)[0] == "c=0\na=1\n"


def test_a_script_may_have_its_own_echo_printf_and_read(daemon):
    own = "echo() { :; }; printf() { :; }; read() { :; }"
    script = f'{own}; eval "$(spoold shell)"; spoold_go false; spoold_wait'
    assert shell(daemon, script)[2] == 1


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_command_that_is_asked_for_after_a_wait_warns_and_is_named_by_the_next(terminal, shell):
    code = "(await go; spoold_go false) & spoold_wait; echo $?; touch go; wait; spoold_wait"
    result = terminal.run([shell, "-c", f'eval "$(spoold shell)"; {code}'])
    assert (result.stdout, result.returncode) == ("0\n", 1)
    warning, failure = result.stderr.splitlines()
    assert "Write `wait; spoold_wait`" in warning and failure == "spoold: false: exit status 1"


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_a_command_that_fails_after_the_script_has_ended_says_so_itself(terminal, shell):
    code = 'late() { await go; return 3; }; eval "$(spoold shell)"; spoold_go late &'
    process = terminal.start([shell, "-c", code])
    assert process.wait() == 0
    terminal.write("go", "")
    assert process.stderr.read() == b"spoold: late: exit status 3, after the script's end\n"


@pytest.mark.rig
def test_a_subshell_that_asks_just_as_the_broker_ends_starts_another(terminal):
    code = """(await go; echo $BASHPID >asks; spoold_go echo ran; spoold_wait) &
    echo "${_spoold_broker##*/}"; await end"""
    process = terminal.start(script(code))
    broker = int(process.stdout.readline())
    with Tracer(broker, "close", halt=Step("close", 1)) as tracer:
        terminal.write("end", "")
        until(tracer.halted)
    terminal.write("go", "")
    asks = terminal / "asks"
    subshell = int(until(lambda: asks.exists() and asks.read_text()))
    until(lambda: stat(subshell)[0] == "S")  # it has said hello
    resume(broker)
    assert terminal.finish(process).stdout == "ran\n"


def test_a_busy_subshell_that_never_asks_does_not_hold_up_the_wait(terminal):
    assert terminal.output(script("while :; do :; done & spoold_wait; kill $!; echo on")) == "on\n"


def test_a_command_after_spoold_slot_is_refused(terminal):
    result = terminal.run(script("spoold_slot touch made; echo went on"))
    assert (result.returncode, result.stdout) == (2, "")
    assert "spoold_slot takes no command" in result.stderr


@pytest.mark.rig
@pytest.mark.parametrize(
    ("first", "status", "said"), [(":", 2, "emulate sh"), ("emulate sh", 1, "status 3")]
)
def test_zsh_is_told_to_act_as_a_posix_shell(terminal, first, status, said):
    needs.tools("zsh")
    code = f"{first}; eval \"$(spoold shell)\"; spoold_go sh -c 'exit 3'; spoold_wait"
    result = terminal.run(["zsh", "-c", code])
    assert (result.returncode, said in result.stderr) == (status, True)
