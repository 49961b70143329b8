"""What a comparison with GNU xargs cannot show."""

import os
import random
import signal

import pytest

from spoold.errors import Refusal
from spoold.gnu import xargs
from spoold.gnu.xargs.options import FLAGS
from spoold.gnu.xargs.words import Words


def test_help_names_every_flag(terminal):
    assert terminal.output("spoold xargs --help") == xargs.HELP
    assert [flag for flags in FLAGS for flag in flags.split() if flag not in xargs.HELP] == []


@pytest.mark.parametrize("flag", ["-p", "-o", "--show-limits", "--max"])
def test_an_unsupported_flag_is_named_and_nothing_runs(terminal, flag):
    result = terminal.run(f"spoold xargs {flag} touch", "ran")
    assert result.returncode == 1
    assert f"does not support {flag}." in result.stderr
    assert not (terminal / "ran").exists()


def test_giving_up_outranks_an_earlier_failure(terminal):
    assert terminal.run("spoold xargs -n1 sh -c 'exit $0'", "1 255").returncode == 124


def test_giving_up_lets_running_commands_end_and_waits_for_no_more_input(terminal):
    process = terminal.start("exec spoold xargs -P2 -I{} sh -c {}")
    process.stdin.write(b"await go; echo finished\nexit 255\n")
    process.stdin.flush()
    assert b"aborting" in process.stderr.readline()
    terminal.write("go", "")
    assert (process.wait(), process.stdout.read()) == (124, b"finished\n")


def test_commands_side_by_side_have_slots_of_their_own(terminal):
    command = "spoold xargs -n1 -P3 --process-slot-var S sh -c 'meet 3 $0; echo $S'"
    assert set(terminal.output(command, "a b c d e f").split()) == {"0", "1", "2"}


def test_the_largest_size_still_makes_commands_that_the_kernel_takes(terminal):
    counts = terminal.output("spoold xargs -s 999999999 sh -c 'echo $#' -", "a\n" * 400_000)
    assert sum(map(int, counts.split())) == 400_000


@pytest.mark.root
def test_at_the_process_limit_it_waits_for_a_command_to_end(terminal):
    limited = "setpriv --ruid 64321 --bounding-set -sys_resource,-sys_admin prlimit --nproc=3"
    trace = terminal.run(f"{limited} spoold xargs -t -n1 -P0 sleep", "0.1 " * 6)
    assert (trace.returncode, trace.stderr) == (0, "sleep 0.1\n" * 6)


def split(chunks, whole_lines):
    found = []
    try:
        found.extend(Words(whole_lines, b"_", limit=8).split(chunks, lambda unread: None))
    except Refusal as refusal:
        found.append(str(refusal))
    return found


def test_where_a_read_ends_makes_no_difference():
    generator = random.Random(1)
    for _ in range(3000):
        data = bytes(generator.choices(b"aaa_  \n\t\\'\"", k=generator.randrange(16)))
        whole_lines = generator.random() < 0.3
        singly = [bytes([byte]) for byte in data]
        assert split(singly, whole_lines) == split([data], whole_lines), data


@pytest.mark.parametrize("flags", ["-E END", "-I{} -E END echo {}", "-n2 -eEND"])
@pytest.mark.parametrize("before", [1, 20_000])
def test_what_follows_the_end_marker_in_a_file_is_left_as_gnu_leaves_it(terminal, flags, before):
    terminal.write("input", " " * 4 * before + "a\nEND\nrest\n" + "more\n" * 30_000)
    script = f"{{ %s {flags}; cat; }} <input"
    assert terminal.output(script % "spoold xargs") == terminal.output(script % "xargs")


def test_usr1_lets_one_more_command_run(terminal):
    process = terminal.start("echo a b | exec spoold xargs -n1 sh -c 'echo $PPID; meet 2 $0'")
    os.kill(int(process.stdout.readline()), signal.SIGUSR1)
    assert process.wait() == 0
