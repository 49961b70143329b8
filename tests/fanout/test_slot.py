"""`spoold_slot`: a script keeps its own `&`, and behaves as it did."""

import os
import re
import signal

import pytest

from tests.rigs.processes import is_alive, stat
from tests.rigs.waiting import until

EVAL = 'eval "$(spoold shell -j 2)"'

# Each is a script as people write it. It is converted by an eval, and by spoold_slot in place of @.
IDIOMS = {
    "plain & and wait": """#!/bin/bash
        set -euo pipefail
        for n in 1 2 3 4 5; do
            @{ work $n; echo "$n" | tr 0-9 a-j; } >"out.$n" 2>&1 &
        done
        wait
        cat out.*""",
    "a list of pids with each status": """#!/bin/bash
        job() { work "$1"; return "$1"; }
        for n in 0 3 0 5 7; do
            @job $n &
            pids+=($!)
        done
        for pid in "${pids[@]}"; do wait "$pid" || failed=$?; echo "${failed-0}"; done
        exit "$failed" """,
    "wait -n": """#!/bin/bash
        for n in 1 2; do
            @{ work $n; await go$n; exit $n; } &
        done
        touch go2; wait -n; echo "first $?"
        @{ work 3; await go3; exit 3; } &
        touch go1; wait -n; echo "second $?"
        touch go3; wait -n""",
    "counting jobs": """#!/bin/bash
        for n in 1 2 3 4 5; do
            while (($(jobs -rp | wc -l) >= 3)); do sleep 0.01; done
            @work $n &
        done
        wait; echo "$(jobs -rp | wc -l) left" """,
    # One job at a time: bash loses count, or crashes, when `wait -n` and the trap meet.
    "a CHLD trap": """#!/bin/bash
        set -m
        trap '((++ended))' CHLD
        for n in 1 2 3 4 5; do
            @work $n &
            wait $!
        done
        wait; echo "$ended ended" """,
    "FIFO tokens round a block": """#!/bin/bash
        mkfifo tokens; exec 3<>tokens; rm tokens; printf '\\n\\n\\n' >&3
        for n in 1 2 3 4 5; do
            read -r -u 3
            @{ work $n; echo ok; echo >&3; } &
        done
        wait""",
    "a loop in a pipeline": """#!/bin/bash
        for stage in a b; do
            seq 3 | while read -r n; do
                @{ work $stage$n; echo $stage$n >>ended; } &
            done
        done
        until [ "$(cat ended 2>&- | wc -l)" = 6 ]; do sleep 0.01; done; sort ended""",
    "#!/bin/sh": """#!/bin/dash
        set -eu
        exec 3>a 4>a 5>a 6>a 7>a 8>a 9>a
        pids=''
        for n in 1 2 3 4 5; do
            @(work $n; exit $n) &
            pids="$pids $!"
        done
        for pid in $pids; do wait "$pid" || echo $?; done
        exit 3""",
}

shells = pytest.mark.parametrize("shell", ["bash", "dash"])


def converted(script):
    first, rest = script.split("\n", 1)
    return f"{first}\n{EVAL}\n{rest.replace(' @', ' spoold_slot; ')}"


def start(terminal, shell, code, jobs=1):
    return terminal.start([shell, "-c", f'set -eu; eval "$(spoold shell -j {jobs})"\n{code}'])


def output(terminal, shell, code, jobs=1):
    result = terminal.finish(start(terminal, shell, code, jobs))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture(params=["alone", "queue"])
def slots(request, terminal, serve):
    """Have one slot: the script's own, or a queue's. Return the number to give to -j."""
    if request.param == "alone":
        return 1
    serve(slots=1)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    return 9


@pytest.mark.parametrize("title", IDIOMS)
def test_a_converted_script_gives_the_same_output_and_status_within_its_slots(
    terminal, serve, title
):
    def run(script):
        terminal.write("script", script).chmod(0o755)
        result = terminal.run("rm -f work.log ended go?; exec ./script")
        return result.returncode, result.stdout, result.stderr, sorted(terminal.work_log())

    before = run(IDIOMS[title].replace(" @", " "))
    assert before[1] and not before[2]
    assert run(converted(IDIOMS[title])) == before
    assert terminal.peak() <= 2
    daemon = serve(slots=2)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    assert run(converted(IDIOMS[title]).replace("-j 2", "-j 9")) == before
    assert terminal.peak() <= 2
    daemon.until_count("running", 0)
    assert len(daemon.tasks()) >= len(terminal.work_log()) // 2


@shells
def test_the_slots_are_filled(terminal, shell):
    code = "for n in a b c; do spoold_slot; meet 3 $n & done; wait; ls met"
    assert output(terminal, shell, code, jobs=3) == "a\nb\nc\n"


@shells
def test_a_job_holds_its_slot_to_its_end_whatever_it_is_made_of(terminal, shell, slots):
    code = """
    spoold_slot; true | work pipeline &
    spoold_slot; work first | true &
    spoold_slot; sleep 0.1; work late &
    spoold_slot; exec env -i WORK_LOG="$WORK_LOG" setsid "$(command -v work)" bare &
    spoold_slot; work unwatched & true &
    spoold_slot; { work killed; sh -c 'kill -KILL $PPID'; :; } &
    spoold_slot; { linger daemon >/dev/null 2>&1 & work parent; } &
    spoold_slot
    spoold_slot; work last &
    wait"""
    assert terminal.finish(start(terminal, shell, code, slots)).returncode == 0
    assert (len(terminal.work_log()), terminal.peak()) == (16, 1)


def test_only_the_next_job_holds_the_slot(terminal):
    code = """
    spoold_slot; { await up; sleep 0.2; } & { touch up; await end; } &
    spoold_slot; true &
    exec > >(cat)
    spoold_slot; true &
    while read -r word; do spoold_slot; echo "$word" & break; done < <(echo a; await end)
    wait $!; touch end"""
    assert output(terminal, "bash", code) == "a\n"


@shells
def test_a_job_may_have_a_loop_of_its_own_on_one_slot(terminal, shell, slots):
    code = """
    inner() { for n in 1 2; do spoold_slot; work $1$n & done; wait; }
    spoold_slot; inner a &
    spoold_slot; inner b &
    wait"""
    output(terminal, shell, code, slots)
    assert (len(terminal.work_log()), terminal.peak()) == (8, 1)


@shells
def test_the_last_slot_holds_up_nothing_that_the_script_does_next(terminal, shell, slots):
    code = """
    spoold_slot; true &
    wait; echo a | spoold xargs echo
    spoold_slot; true &
    wait; echo b | while read -r x; do spoold_slot; echo $x & done | cat
    { await go; spoold_slot; echo c & wait; } &
    spoold_slot; : >go &
    wait"""
    assert output(terminal, shell, code, slots) == "a\nb\nc\n"


@shells
def test_the_script_keeps_its_last_pid_its_descriptors_and_its_own_words(terminal, shell):
    code = f"""
    true & before="$! $(ls /proc/self/fd)"
    read() {{ :; }}; printf() {{ :; }}; IFS=1; set -fCa
    {EVAL}; spoold_slot
    [ "$before" = "$! $(ls /proc/self/fd)" ]
    echo one & seq 3 | {{ {EVAL}; spoold_slot; wc -l >count; }}
    wait; cat count"""
    assert output(terminal, shell, code) == "one\n3\n"


def test_the_last_jobs_slot_comes_back_while_the_script_goes_on(terminal, serve):
    daemon = serve(slots=1)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    start(terminal, "dash", "spoold_slot; { linger a || exit 3; } & read -r _")
    job = terminal.pid_of("a")
    parent = int(stat(job)[1])
    broker = re.search(r"process (\d+)", daemon.run("show", 1).stdout)[1]
    until(lambda: terminal.watches(broker, parent))
    os.kill(job, signal.SIGKILL)
    daemon.drop("next.sh", "true")
    daemon.wait("next.sh")
    assert daemon.tasks()[0]["name"] == "dash"


@shells
def test_a_job_that_outlives_its_script_keeps_its_slot(terminal, serve, shell):
    daemon = serve(slots=1)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    script = start(terminal, shell, "spoold_slot; { await go; work a; } &")
    assert script.wait() == 0
    other = terminal.start("echo b | spoold xargs work")
    daemon.run("status")
    terminal.write("go", "")
    terminal.finish(other)
    assert terminal.work_log() == ["+ a", "- a", "+ b", "- b"]


@shells
def test_a_loop_may_begin_after_its_script_has_ended(terminal, shell):
    code = "{ while [ -e $_spoold_alive ]; do sleep 0.01; done; spoold_slot; echo late & wait; } &"
    assert output(terminal, shell, code) == "late\n"


@shells
def test_ctrl_c_is_left_to_the_scripts_trap(terminal, shell):
    code = """
    trap 'echo trapped; touch go' INT
    spoold_slot; sh -c 'touch up; await go; echo first' &
    spoold_slot; echo second &
    wait || wait"""
    process = start(terminal, shell, code)
    terminal.await_file("up")
    os.killpg(process.pid, signal.SIGINT)
    assert terminal.finish(process).stdout == "trapped\nfirst\nsecond\n"


@shells
def test_a_trap_may_start_a_job_while_the_loop_waits_for_a_slot(terminal, shell):
    code = """
    trap 'touch trapped; spoold_slot; work trap &' USR1
    asleep="until grep -q pipe /proc/$$/wchan; do sleep 0.01; done"
    spoold_slot; { sh -c "$asleep"; kill -USR1 $$; await trapped; work first; } &
    spoold_slot; work second &
    wait"""
    output(terminal, shell, code)
    assert (len(terminal.work_log()), terminal.peak()) == (6, 1)


@shells
def test_with_no_daemon_the_script_ends_before_its_first_job(terminal, shell):
    code = 'eval "$(spoold shell --root none --queue q)"; spoold_slot; touch ran & wait'
    assert terminal.run([shell, "-c", code]).returncode == 69
    assert not (terminal / "ran").exists()


@shells
def test_without_its_broker_the_script_ends_before_its_next_job(terminal, shell):
    code = "set +e; echo ${_spoold_broker#/proc/}; spoold_slot; linger a >&- 2>&- &\n"
    process = start(terminal, shell, f"{code} spoold_slot; touch ran & wait")
    broker, job = int(process.stdout.readline()), terminal.pid_of("a")
    os.kill(broker, signal.SIGKILL)
    result = terminal.finish(process)
    assert result.returncode == 1 and "Repeat the eval" in result.stderr
    assert is_alive(job) and not (terminal / "ran").exists()


# spoold_go, which is built on the same request.


@shells
def test_the_last_pid_after_spoold_go_is_a_real_job(terminal, shell):
    code = """
    f() { await go; return 7; }
    spoold_go f; jobs -p >listed; [ "$(cat listed)" = $! ]
    touch go; wait $! || echo $?
    spoold_wait 2>&1 || echo $?"""
    assert output(terminal, shell, code) == "7\nspoold: f: exit status 7\n1\n"


@shells
def test_killing_the_last_pid_at_any_moment_ends_the_command(terminal, shell):
    code = "for n in $(seq 30); do spoold_go sleep 600; kill -KILL $!; done; spoold_wait"
    # A command that ran on would keep the output open.
    assert terminal.finish(start(terminal, shell, code, jobs=2)).stderr.count("600: killed") == 30


@shells
def test_a_command_reads_what_its_own_call_is_given(terminal, shell):
    code = """
    seq 3 >file; mkfifo fifo
    while read -r _; do :; done <file
    spoold_go wc -l <file
    spoold_go wc -l <file
    spoold_go wc -l <<-END
	one
	END
    seq 4 | spoold_go wc -l
    seq 5 >fifo & spoold_go wc -l <fifo
    spoold_go sh -c 'head -c6 | wc -c' </dev/zero
    seq 8 >longer; exec 3<longer; read -r _ <&3; spoold_go wc -l <&3
    spoold_wait"""
    assert output(terminal, shell, code).split() == ["3", "3", "1", "4", "5", "6", "7"]


@shells
@pytest.mark.parametrize(
    "call", ["spoold_go job $n", "(spoold_go job $n)", "spoold_go job $n; spoold_go true <file"]
)
def test_a_loops_input_is_never_eaten(terminal, shell, call):
    code = f"""
    seq 3 >file
    job() {{ cat; touch "$1.done"; }}
    loop() {{ while read -r n; do {call}; await $n.done; rm $n.done; echo line; done; }}
    seq 3 | loop; loop <file; loop"""
    result = terminal.finish(start(terminal, shell, code), "1\n2\n3\n")
    assert (result.stdout, result.stderr) == ("line\n" * 9, "")


def test_many_subshells_that_connect_at_once_each_find_their_own_pipes(terminal):
    code = "for n in $(seq 50); do (spoold_slot; echo $n & wait) & done; wait"
    assert sorted(map(int, output(terminal, "bash", code, jobs=8).split())) == [*range(1, 51)]


def test_a_trap_may_use_the_slot_that_is_granted_to_the_call_it_has_interrupted(terminal, serve):
    serve(slots=1)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    code = """
    trap 'touch trapped; echo trap | spoold xargs echo' USR1
    job() { until grep -q pipe /proc/$$/wchan; do sleep 0.01; done; kill -USR1 $$; await trapped; }
    spoold_go job; spoold_go echo second; spoold_wait"""
    assert output(terminal, "dash", code, jobs=2) == "trap\nsecond\n"
