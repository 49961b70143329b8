import random
import shlex

import pytest

pytestmark = pytest.mark.rig

PATHS = "a/b.c / a/ .x a.b/c '' //a//b// a. ./x a/.b 'a b/c d.e.f'"
NOISY = "'echo out {}; echo err {} >&2; exit {}'"

CASES = [
    ("-k", "echo a\necho b | tr b c\n\nexit 3"),
    ("-k show", "a b\n\n'c\r\n$(id)"),
    ("show", ""),
    ("-k ::: 'echo a' show ::: x 'y z'", ""),
    ("-k {} x ::: 'echo a'", ""),
    ("-k A={} printenv A ::: 'a b'", ""),
    (f"-k show {{}} {{.}} {{/}} {{//}} {{/.}} {{#}} ::: {PATHS}", ""),
    (f"-k --dry-run x{{1}} {{2.}} {{1/}} {{1//}} {{-1/.}} {{3}} ::: {PATHS} ::: p/q.r", ""),
    ("-j1 show {%} {#} '$PARALLEL_SEQ $PARALLEL_JOBSLOT' ::: a b", ""),
    ("-k show ::: a b ::: 1 2 3 ::: x y", ""),
    ("-k show ::: a b c :::+ 1 2 ::: x y", ""),
    ("-k show ::: x y ::: a b :::+ 1 2 3", ""),
    ("-k show ::: a b :::", ""),
    ("-k show :::", ""),
    ("-k show ::: 'a\nb'", ""),
    ("-k show :::: list list", ""),
    ("-k show ::: 1 2 ::::+ list", ""),
    ("-k show :::: - ::: 1 2", "a\nb\n"),
    ("show :::: missing", ""),
    ("-k -a list --arg-file list show ::: 1", "unread"),
    ("-k 'cat; show' ::: a b", "not for the jobs"),
    ("-k -0 show", "a\nb\0\0c"),
    ("-k -d , show", "a,b\n"),
    (r"-k --delimiter '\t\054' show", "a\t,b,c"),
    ("-k -I XX show XX {} {.} {1} ::: a.b", ""),
    ("-k -I{} show {} {1} ::: a", ""),
    ("-k -I % show ::: a", ""),
    ("-k -n2 show a{}b {2} ::: 1 '2 2' 3", ""),
    ("-k -N2 show a{}b 'c{.} d' {2}{#} ::: 1 '2 2' 3", ""),
    ("-k --max-args=2 show ::: 1 2 ::: a b c", ""),
    ("-k -N0 show a{}b ::: 1 2", ""),
    ("-k -n0 -q show ::: 1 2", ""),
    ("-k -q show 'a b{}' '$HOME;' '' ::: \"it's\" ''", ""),
    ("-k -q -n2 show a{}b ::: 1 2 3", ""),
    ("-k -q -N2 show 'a{}b c' ::: 1 2 3", ""),
    ("-k -r show", "a\n\n \t\nb"),
    (r"-k --colsep '\t' show {2} {1} {}", "a\t b \n\nc\t\td\t"),
    ("-k --colsep '[[:space:],]+' --trim n show", " a, b\n"),
    ("-k -C , --trim l show", " a , b \n"),
    ("-k --trim r show ::: ' a '", ""),
    ("-k --trim lr --tag show ::: ' a '", ""),
    ("--trim x show ::: a", ""),
    ("-j3 'meet 3 {}; echo met' ::: a b c", ""),
    ("-j0 'meet 9 {}; echo met' ::: 1 2 3 4 5 6 7 8 9", ""),
    ("-j +2 'meet 3 {}; echo met' ::: a b c", ""),
    ("--jobs 300% 'meet 3 {}; echo met' ::: a b c", ""),
    ("-j1 -u --tag show ::: a b", ""),
    ("-k --line-buffer --tag 'echo 1; printf 2' ::: a b", ""),
    ("-k --tag --dry-run show ::: a ::: 'b c'", ""),
    ("--will-cite --bar -k show ::: a b", ""),
    ("--eta -k show ::: a b", ""),
    ("--delay 0.01 -k show ::: a b", ""),
    ("--timeout 0.1 sleep ::: 600 600", ""),
    ("--timeout 1h show ::: a", ""),
    ("--retries 3 'echo x >>{}$PPID; wc -l <{}$PPID; false' ::: a", ""),
    ("--retries 0 'echo x >>{}$PPID; test $(wc -l <{}$PPID) = 4' ::: a", ""),
    ("exit ::: 1 0 255 2", ""),
    ("-j8 false", "x\n" * 103),
    ("no-such-program ::: a", ""),
    ("-k ./list ::: a", ""),
    ("./no-shebang ::: a", ""),
    ("'kill $$; :' ::: a", ""),
    (f"-j1 --halt now,fail=1 {NOISY} ::: 0 3 0", ""),
    (f"-j1 --halt soon,fail=2 {NOISY} ::: 4 0 3 0", ""),
    (f"-j1 --halt soon,fail=9 {NOISY} ::: 4 0 3 0", ""),
    (f"-j1 --halt now,success=1 {NOISY} ::: 4 0 3", ""),
    (f"-j1 --halt now,success=1 {NOISY} ::: 4 3", ""),
    (f"-j1 --halt soon,done=2 {NOISY} ::: 4 0 3", ""),
    (f"-j1 --halt soon,fail=30% {NOISY} ::: 4 0 3 0 0 0", ""),
    (f"-j1 --halt 90% {NOISY} ::: 4 0 0", ""),
    (f"-j1 --halt 2 {NOISY} ::: 0 5 0", ""),
    (f"-j1 --halt never {NOISY} ::: 5 0", ""),
    ("-j1 --halt 1 'kill $$; :' ::: a b", ""),
    ("-j2 --halt now,fail=1 ::: 'echo cut; sleep 600' 'exit 7'", ""),
    ("--halt sometimes show ::: a", ""),
    ("-k 'show \"{}\" \"$(show {})\" `show {}`' ::: a 'b c'", ""),
    ("-k 'bash -c \"show {}\"' ::: 'a b' '*'", ""),
    ("-k \"show '{}'\" ::: a me@host,1", ""),
]


@pytest.mark.parametrize(("arguments", "stdin"), CASES, ids=[case[0] for case in CASES])
def test_a_written_case_gives_what_gnu_gives(terminal, like_gnu, arguments, stdin):
    terminal.write("list", "x y\nz\n")
    terminal.write("no-shebang", 'show "$@"').chmod(0o755)
    like_gnu("parallel", shlex.split(arguments), stdin)


def test_tags_reach_both_streams_as_in_gnu(like_gnu):
    command = "seq 30000; printf 'a\\n\\nb'; echo c >&2"
    like_gnu("parallel", ["-k", "--tag", command, ":::", "1", "2 2"], with_stderr=True)


def test_the_joblog_is_gnus_but_for_its_times(terminal, like_gnu):
    like_gnu("parallel", [":::", "true"])
    logs = []
    for tool in ("parallel", "spoold parallel"):
        terminal.run(
            f"{tool} -j1 --joblog log ::: 'exit 3' 'kill $$' 'echo hi';"
            f"{tool} --joblog +log --timeout 0.1 sleep ::: 600; exit"
        )
        rows = [line.split("\t") for line in (terminal / "log").read_text().splitlines()]
        assert all(float(row[2]) > 1e9 > float(row[3]) for row in rows[1:])
        logs.append([row[:2] + row[4:] for row in rows])
    assert len(logs[0]) == 5
    assert logs[0] == logs[1]


@pytest.mark.parametrize("seed", range(12))
def test_generated_arguments_are_quoted_as_gnu_quotes_them(like_gnu, seed):
    generator = random.Random(seed)
    alphabet = [*"ab../// '\"\\$`*?;&|<>(){}[]#~=!,\n\t", "é", "\udcff", "{}"]
    words = ["".join(generator.choices(alphabet, k=generator.randrange(7))) for _ in range(30)]
    fields = ["{}", "{.}", "{/}", "{//}", "{/.}", "{#}", "{1}", "{-1.}", "x{}y", "a", "b {} c"]
    flags = [["-k"], ["-kq"], ["-k", "-n3"], ["-k", "-N2"], ["-k", "--colsep", ","], ["-kr"]]
    arguments = [*flags[seed % 6], "-0", "show", *generator.choices(fields, k=4)]
    like_gnu("parallel", ["--dry-run"] * (seed >= 6) + arguments, "\0".join(words))
