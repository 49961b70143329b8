"""What a comparison with GNU parallel cannot show."""

import signal
from itertools import pairwise

import pytest

from spoold.gnu.parallel.options import FLAGS
from spoold.gnu.parallel.usage import HELP
from tests.rigs.processes import is_alive
from tests.rigs.waiting import until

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
    assert terminal.output("spoold parallel --help") == HELP
    assert [flags for flags in FLAGS if flags.split()[0] not in HELP] == []


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--pipepart", "--pipepart"),
        ("-kp", "-p"),
        ("--sshlogin=host", "--sshlogin"),
        ("--tmpdir missing", "missing"),
        ("--resume", "--joblog"),
        ("--resume --joblog log --shuf", "--shuf"),
        ("--resume --joblog /etc/passwd --dry-run", "not a joblog"),
        ("-N0 --results out", "{#}"),
        ("--results /dev/null/out", "/dev/null/out"),
        ("-J missing", "missing"),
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
    result = terminal.run("spoold parallel echo ran ::: $(true); cat", "x\n")
    assert result.stdout == "x\n"
    assert "stdin is not read" in result.stderr
    assert terminal.run("spoold parallel echo ran ::: </dev/null").stderr == ""


def test_a_block_runs_before_the_input_ends(terminal):
    process = terminal.start("spoold parallel --pipe -N2 cat")
    process.stdin.write(b"a\nb\nc")
    process.stdin.flush()
    assert process.stdout.read(4) == b"a\nb\n"
    assert terminal.finish(process).stdout == "c"


def test_a_job_need_not_read_all_of_its_block(terminal):
    # GNU parallel may lose the output of such a job, so it cannot be the measure.
    script = "seq 400000 | spoold parallel -k --pipe -N150000 %s head -1"
    assert terminal.output(script % "").split() == ["1", "150001", "300001"]
    assert terminal.output(script % "--dry-run") == "head -1\n" * 3


def test_pipe_takes_more_input_than_it_has_memory_for(terminal):
    command = "spoold parallel -kj2 --pipe --block 4M wc -c"
    script = f"yes | head -c 400000000 | (ulimit -d 100000; {command})"
    assert sum(map(int, terminal.output(script).split())) == 400_000_000


def test_resume_runs_a_job_again_if_a_crash_cut_its_line_short(terminal):
    terminal.output("spoold parallel -j1 --joblog log true ::: a b; truncate -s -14 log")
    resume = "spoold parallel -k --resume --joblog log show ::: a b c"
    assert terminal.output(resume) == "<b>\n<c>\n"
    assert terminal.output(resume) == ""


def test_resume_runs_a_job_again_if_its_results_were_cut_short(terminal):
    command = "exec spoold parallel -j1 --resume --results out 'echo {}; await {}' ::: . go"
    process = terminal.start(command)
    saved = terminal / "out/1/go/stdout"
    until(lambda: saved.exists() and saved.read_text())
    process.terminate()
    process.wait()
    terminal.write("go", "")
    assert terminal.run(command.replace("-j1", "-t")).stderr == "echo go; await go\n"


def test_a_dry_run_leaves_no_results_for_resume_to_believe(terminal):
    assert terminal.output("spoold parallel --dry-run --results out echo ::: a") == "echo a\n"
    assert not (terminal / "out").exists()


def test_results_of_long_or_hostile_names_stay_apart_and_inside(terminal):
    values = ["x" * 300 + "1", "x" * 300 + "2", "../../up"]
    flags = ["--header", ":", "--results", "in/out"]
    terminal.output(["spoold", "parallel", *flags, "printf", ":::", "..", *values])
    saved = [path.read_text() for path in (terminal / "in/out").rglob("stdout")]
    assert sorted(saved) == sorted(values)


def test_no_job_starts_while_memory_is_short(terminal):
    process = terminal.start("exec spoold parallel --memfree 999T touch ::: ran")
    assert b"Lower it" in process.stderr.readline()
    process.terminate()
    assert (process.wait(), (terminal / "ran").exists()) == (-signal.SIGTERM, False)


@pytest.mark.root
def test_a_job_waits_until_the_load_has_fallen(terminal):
    # In a PID namespace, the one busy process is the only load that there is.
    script = """
        timeout 600 sh -c 'touch busy; until [ -e calm ]; do :; done' &
        await busy
        timeout 1.5 spoold parallel --load 1 touch ::: early
        touch calm
        spoold parallel --load 1 touch ::: late
    """
    terminal.output(["unshare", "--pid", "--fork", "--mount-proc", "bash", "-c", script])
    assert [(terminal / name).exists() for name in ("early", "late")] == [False, True]


def test_shuffled_jobs_are_all_there_in_another_order(terminal):
    numbers = list(map(int, terminal.output("seq 99 | spoold parallel --shuf -Xj1 echo").split()))
    assert numbers != sorted(numbers) == list(range(1, 100))


def test_progress_counts_without_reading_all_input(terminal):
    process = terminal.start("spoold parallel --progress echo")
    process.stdin.write(b"a\n")
    process.stdin.flush()
    assert process.stdout.read(2) == b"a\n"
    assert terminal.finish(process).stderr.endswith("1 done\n")


@pytest.mark.parametrize("text", ["--tag", "\ufeff--tag\r\n", " # it's caf\udce9\r\n\r\n--tag \r"])
def test_a_config_file_is_read_as_people_save_it(terminal, text):
    terminal.write("../.parallel/config", text)
    assert terminal.output("spoold parallel echo ::: a") == "a\ta\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("--tag # why", "comment"),
        ("-\0k\0", "UTF-16"),
        ("-I 'x", "quotation"),
        ("--sshlogin host", "--sshlogin"),
    ],
)
def test_a_fault_in_a_config_file_is_named_with_the_file(terminal, text, cause):
    terminal.write("../.parallel/config", text)
    result = terminal.run("spoold parallel echo ::: a")
    assert (result.returncode, result.stdout) == (255, "")
    assert cause in result.stderr
    assert ".parallel/config" in result.stderr


def test_a_byte_order_mark_is_no_part_of_a_columns_name(terminal):
    assert terminal.output("spoold parallel --header : show {a}", "\ufeffa\n1\n") == "<1>\n"


def test_lines_that_end_in_cr_lf_bring_a_warning(terminal):
    assert "CR LF" in terminal.run("spoold parallel show", "a\r\n").stderr


@pytest.mark.parametrize(
    "command",
    [
        "spoold parallel --header : --tagstring '{= 1 =}' echo",
        "spoold parallel --header : --results out.csv echo",
        "spoold parallel --pipe --header '(?<name>x)' cat",
        "spoold parallel --joblog log --timeout 200% echo",
        "PARALLEL_ENV=x spoold parallel echo",
        "PARALLEL_SHELL=/bin/csh spoold parallel --header : echo",
    ],
)
def test_what_only_gnu_has_is_refused_before_any_input_is_read(terminal, command):
    result = terminal.run(f"{command}; cat; ls", "a\nb\n")
    assert result.stdout == "a\nb\n"
    assert "does not support" in result.stderr


def test_blocks_reach_their_jobs_in_borrowed_slots(terminal, serve):
    serve(slots=2)
    script = "seq 300000 | spoold parallel --queue default -k --pipe --block 100k cat | md5sum"
    assert terminal.output(script) == terminal.output("seq 300000 | md5sum")
