"""What a comparison with GNU parallel cannot show."""

from itertools import pairwise

import pytest

from spoold.fanout import parallel
from spoold.fanout.parallel.options import FLAGS
from tests.rigs.processes import is_alive

HOSTILE = [
    "$(touch hit)",
    "`touch hit`",
    "'; touch hit; '",
    '"; touch hit; "',
    "\ntouch hit\n",
    "\\`touch hit\\`\\",
    "a  * \udcff",
]


def test_help_names_every_flag(terminal):
    assert terminal.output("spoold parallel --help") == parallel.HELP
    assert [flags for flags in FLAGS if flags.split()[0] not in parallel.HELP] == []


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--pipe", "--pipe"),
        ("-kX", "-X"),
        ("--sshlogin=host", "--sshlogin"),
        ("--tagstring x", "--tagstring"),
        ("-j x", "-j"),
        ("--timeout 200%", "--timeout"),
        ("--colsep '('", "--colsep"),
        ("--joblog no/such/log", "no/such/log"),
        ("-a /usr", "/usr: Is a directory"),
        ("echo '{= s/a/b/ =}'", "{="),
    ],
)
def test_what_is_not_supported_is_named_and_nothing_runs(terminal, arguments, named):
    result = terminal.run(f"spoold parallel {arguments} touch ::: ran")
    assert (result.returncode, result.stdout) == (255, "")
    assert named in result.stderr
    assert not (terminal / "ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        "show {}",
        "show {};",
        "show '{}'",
        'echo -n "$(show {})"; echo',
        'echo -n "`show {}`"; echo',
        'bash -c "show {}"',
        "# it's {}\nshow {}",
        "cat >/dev/null <<END\nit's\nEND\nshow {}",
    ],
)
def test_an_argument_stays_text_wherever_it_lands(terminal, command):
    shown = terminal.output(["spoold", "parallel", "-k0", command], "\0".join(HOSTILE))
    assert shown == "".join(f"<{argument}>\n" for argument in HOSTILE)
    assert not (terminal / "hit").exists()


def test_an_argument_in_double_quotes_is_not_expanded(terminal):
    terminal.output(["spoold", "parallel", "-0", 'show "{}"'], "\0".join(HOSTILE))
    assert not (terminal / "hit").exists()


@pytest.mark.parametrize("name", ["greet", "show"])
def test_an_exported_function_runs_even_in_place_of_a_program(terminal, name):
    script = f'{name}() {{ echo "hello $1"; }}; export -f {name}; spoold parallel {name} ::: you'
    assert terminal.output(["sh", "-c", 'bash -c "$0"; exit', script]) == "hello you\n"


def test_the_output_of_jobs_side_by_side_is_not_mixed(terminal):
    job = "echo {}1; echo {}3 >/dev/stderr; meet 2 {}; echo {}2; echo {}4 >/dev/stderr"
    words = terminal.output(f"spoold parallel -j2 '{job}' ::: a b 2>&1").split()
    assert "".join(words) in ("a1a2a3a4b1b2b3b4", "b1b2b3b4a1a2a3a4")


def test_order_is_kept_past_a_slow_job_with_few_descriptors(terminal):
    job = "[ {} != 1 ] || await 4; seq -f {}.%g 9000; touch {}"
    lines = terminal.output(f"ulimit -n 64; seq 40 | spoold parallel -k -j0 '{job}'").split()
    assert lines == [f"{job}.{line}" for job in range(1, 41) for line in range(1, 9001)]


@pytest.mark.parametrize("flag", ["-u", "--line-buffer", "-k --line-buffer"])
def test_output_can_be_let_through_before_the_job_ends(terminal, flag):
    process = terminal.start(f"spoold parallel {flag} 'echo early; await {{}}' ::: go")
    assert process.stdout.readline() == b"early\n"
    terminal.write("go", "")
    assert process.wait() == 0


def test_a_line_is_never_cut_by_another_jobs(terminal):
    job = "printf {}; meet 2 {}; echo {}"
    lines = terminal.output(f"spoold parallel -j2 --line-buffer '{job}' ::: a b").split()
    assert sorted(lines) == ["aa", "bb"]


def test_a_timeout_ends_orphans_and_those_who_ignore_term(terminal):
    job = "(setsid linger orphan &); trap '' TERM; await orphan.pid; linger {}"
    result = terminal.run(["spoold", "parallel", "--timeout", "2", job, ":::", "deaf"])
    assert result.returncode == 1
    assert "timed out" in result.stderr
    assert not is_alive(terminal.pid_of("orphan"))
    assert not is_alive(terminal.pid_of("deaf"))


def test_a_detached_child_holds_nothing_up_and_can_still_write(terminal):
    job = "setsid -f sh -c 'await go; seq 99999 && touch {}'"
    assert terminal.output(["spoold", "parallel", job, ":::", "wrote"]) == ""
    terminal.write("go", "")
    terminal.await_file("wrote")


def test_halt_soon_lets_running_jobs_finish(terminal):
    jobs = "'await go; echo finished' 'exit 3' 'touch ran'"
    process = terminal.start(f"spoold parallel -j2 --halt soon,fail=1 ::: {jobs}")
    assert process.stderr.readline() == b"spoold: this job failed: exit 3\n"
    terminal.write("go", "")
    assert (process.stdout.read(), process.wait()) == (b"finished\n", 3)
    assert not (terminal / "ran").exists()


def test_delay_keeps_starts_apart(terminal):
    terminal.output("spoold parallel -j3 --delay 0.1 --joblog log true ::: a b c")
    rows = (terminal / "log").read_text().splitlines()[1:]
    starts = sorted(float(row.split("\t")[2]) for row in rows)
    assert [later - earlier > 0.098 for earlier, later in pairwise(starts)] == [True, True]


def test_a_group_too_long_for_one_command_is_cut(terminal):
    counts = terminal.output("seq 50000 | spoold parallel -n 99999 'set -- {}; echo $#'").split()
    assert len(counts) > 1
    assert sum(map(int, counts)) == 50000


def test_fewer_jobs_than_one_means_one(terminal):
    assert terminal.output("spoold parallel -j -9999 show {%} ::: a b") == "<1>\n<1>\n"


def test_the_bar_on_a_terminal_makes_way_for_output(terminal):
    process, screen = terminal.start_on_screen("spoold parallel --bar -j1 'await go; echo' ::: a b")
    screen.read_until(b"0/2 done")
    terminal.write("go", "")
    seen = screen.read_until(b"2/2 done\r\n")
    lines = [line.rpartition(b"\r\x1b[K")[2] for line in seen.split(b"\r\n")]
    assert lines == [b"a", b"b", b"[####################] 100% 2/2 done", b""]
    assert process.wait() == 0


def test_an_empty_list_runs_nothing_and_leaves_stdin_alone(terminal):
    assert terminal.output("spoold parallel echo ran ::: $(true); cat", "x\n") == "x\n"
