import random
import shlex

import pytest

pytestmark = pytest.mark.rig

LINES = "a b\nc \nd\n\n  e f g\n"

CASES = [
    ("", "a b\nc"),
    ("show", ""),
    ("show", " \n\n"),
    ("-- show -n1", "a b"),
    ("show", "'a b' \"c 'd\" e\\ f '' g\"h\"i \\\n \\'"),
    ("show", "a\vb\rc \fd\udcff"),
    ("show", "a\0b c\n"),
    ("show", 'a ""'),
    ("show", 'a "b\nc'),
    ("show", "a 'b"),
    ("-x show", "a 'b"),
    ("-0 show", "a b\0'c\0\0d\n"),
    ("--null -n1 show", "a\0b\0"),
    ("-0 -L2 show", "a\0b\0c"),
    ("-0 -E b show", "a\0b\0c"),
    ("-0rtn1 show", "a\0b"),
    ("-a list show", "unread"),
    ("--arg-file=list -n2 sh -c 'cat; show $0'", "for the command\n"),
    ("-n1 sh -c 'cat; show $0'", "a\n" * 3),
    ("-a - show", "a"),
    ("-a missing show", ""),
    ("-d , show", "a,b c,,'d\n"),
    (r"-d '\n' show", LINES),
    (r"--delimiter='\x2c' show", "a,b"),
    (r"-d '\054' show", "a,b"),
    (r"-d '\\' show", "a\\b"),
    (r"-d '\0' show", "a\0b"),
    ("-d , -0 show", "a,b\0c"),
    ("-d ab show", "a"),
    (r"-d '\q' show", "a"),
    ("-E _ show", "a _ b\n"),
    ("-E _ show", "_\na"),
    ("-E _ show", "a _"),
    ("-E _ show", "a\n_"),
    ("-e_ show", "a '_'\nb"),
    ("--eof=_ -e show", "a _ b"),
    ("-E '' show", "a '' b"),
    ("-I {} show [{}] {}{} x", LINES),
    ("-I % -E d show %", LINES),
    ("-I {} show", ""),
    ("-I {} {} x", "echo"),
    ("-i show {}", "'a  b' \\ c\n"),
    ("-iX show X", LINES),
    ("--replace=X -0 show X", " a\0\0"),
    ("-I {} -s 12 show {} {}", "a\nabcd\nb\n"),
    ("-L 2 show", LINES),
    ("-L1 show", "a\\ \nb\t\n\nc\nd"),
    ("-L1 show", ""),
    ("-l show", LINES),
    ("-l2 show", LINES),
    ("--max-lines=2 show", LINES),
    ("-L1 -s 10 show", LINES),
    ("-L 0 show", "a"),
    ("-n 2 show", LINES),
    ("--max-args 3 show x", LINES),
    ("--max-a=3 show", LINES),
    ("-n 0 show", "a"),
    ("-n x show", "a"),
    ("-n", "a"),
    ("-n1 -L1 show", LINES),
    ("-L1 -n1 show", LINES),
    ("-I{} -n1 show {}", LINES),
    ("-I{} -n2 show {}", LINES),
    ("-n2 -I{} show {}", LINES),
    ("-I{} -L2 show {}", LINES),
    ("-P 3 -n1 sh -c 'meet 3 $0; echo met'", "a b c"),
    ("--max-procs=0 -n1 sh -c 'meet 5 $0; echo met'", "a b c d e"),
    ("-P -1 show", "a"),
    ("-r show", " \n"),
    ("--no-run-if-empty show", "a"),
    ("-s 12 show", "a b c d e f g"),
    ("--max-chars=12 show", "a b c aaaaaaaaaaaa d"),
    ("-s 3 show", "a"),
    ("-s 5 show", ""),
    ("-s 0 show", "a"),
    ("-s 999999999 show", "a"),
    ("sh -c 'echo $#'", "abcdefg\n" * 40_000),
    ("-x -s 12 show", "a b c d e f"),
    ("--exit -n5 -s 12 show", "a b c d e f"),
    ("-n5 -s 12 show", "a b c d e f"),
    ("--process-slot-var=SLOT -n1 sh -c 'echo $SLOT'", "a b"),
    ("--process-slot-var=A=B show", "a"),
    ("-n1 sh -c 'echo $0; exit $0'", "0 1 0"),
    ("-n1 sh -c 'echo $0; exit $0'", "126 127 0"),
    ("-n1 sh -c 'echo $0; exit $0'", "0 255 0"),
    ("-n1 sh -c 'echo $0; kill $$'", "a b"),
    ("-n1 no-such-program", "a b"),
    ("-n1 ./list", "a b"),
    ("''", "a"),
    ("./no-shebang", "a b"),
]


@pytest.mark.parametrize(("arguments", "stdin"), CASES, ids=[case[0] for case in CASES])
def test_a_written_case_gives_what_gnu_gives(terminal, like_gnu, arguments, stdin):
    terminal.write("list", "x y\nz\n")
    terminal.write("no-shebang", 'show "$@"').chmod(0o755)
    like_gnu("xargs", shlex.split(arguments), stdin)


@pytest.mark.parametrize("flag", ["-t", "--verbose"])
def test_a_trace_is_quoted_as_gnu_quotes_it(like_gnu, flag):
    generator = random.Random(flag)
    alphabet = [*"ab '\"\\$#~{}=@:[]!?*\n\t\x1b", "é", "\udcff"]
    words = ["".join(generator.choices(alphabet, k=generator.randrange(4))) for _ in range(600)]
    # Where a word has a quote and ends unprintably, GNU's own spelling is wrong or redundant.
    words = [word for word in words if "'" not in word or word[-1].isprintable()]
    like_gnu("xargs", [flag, "-0", "-n1", "true"], "\0".join(words), with_stderr=True)


@pytest.mark.parametrize("seed", range(8))
def test_generated_input_is_split_as_gnu_splits_it(like_gnu, seed):
    generator = random.Random(seed)
    pieces = [*"aab__  \n\n\t\\,\r", "'a b'", '"\'"', "''", "\\ ", "\udce9", "abcdef"]
    for _ in range(20):
        rare = generator.choice([[], [], ["'", '"']])
        stdin = "".join(generator.choices(pieces + rare, k=generator.randrange(25)))
        flags = [
            generator.choice(["", "", "", "-d,", "-E_", "-r"]),
            generator.choice(["", "-n1", "-n3", "-L1", "-L2", "-I{}"]),
            generator.choice(["", "", f"-s{generator.randrange(8, 30)}"]),
            generator.choice(["", "", "-x"]),
        ]
        like_gnu("xargs", [*filter(None, flags), "show", "{}"], stdin)
