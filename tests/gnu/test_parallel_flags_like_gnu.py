"""Each script runs with GNU parallel and with ours, which must print and leave the same."""

import random
import shutil

import pytest

from tests.rigs import needs

pytestmark = pytest.mark.rig

# `log` prints a joblog without its times. `p` is the tool.
PRELUDE = r"""
log() { cut -f 1,2,5- "$1"; }
printf 'name\tsize\nx y.txt\t1\nz\t 2\n' >table
"""
FRAMED = "'echo [{#}; cat; echo ]'"

SCRIPTS = [
    "p -j1 -t show ::: a 'b c' 2>&1; p -k --verbose --tag --dry-run show ::: a 2>&1",
    "p -kv --tag show ::: a b; p -uv -j1 show ::: c; p -v --silent show ::: d",
    "p -k --link show ::: a b c d e ::: 1 2; p -k --xapply show ::: a :::+ 1 2 :::: table",
    "p -kj4 -m show a{}b ::: {1..10}; p -kj3 -X show a{}b {.}c ::: {1..7}.x 'y z'",
    "p -kj3 -n4 -m show ::: {1..8}; p -kj0 -X show ::: a b; p -X show </dev/null",
    "p -kj2 -qX show 'a {}' ::: 1 2 3; p -kj2 -X show {}. ::: a b ::: 1 2",
    "seq 30000 | p -kj3 -m 'set -- {}; echo $#'",
    "seq 30000 | p -k --xargs echo | wc -L; seq 20000 | p -k -n 99999 echo | wc -l",
    "seq 30000 | p -kj2 -X echo pict{}.jpg | awk '{print NF}'",
    "seq 40 | p -k --xargs -s 30 echo; seq 40 | p -kq --xargs -s 90 echo",
    r"printf 'a \nb\nc\nd\ne ' | p -k -L2 show x{}; p -k -l2 -m -j1 show x{} ::: 1 2 3",
    "p -k -E b show ::: a b c; p -k --eof=b -iQ show Q ::: a b",
    "p -k --arg-sep ,, --arg-file-sep // show ,, a ::: // table",
    "p -k --skip-first-line show :::: table",
    "p --shuf show ::: {1..4} ::: a b | sort; p -k --shuf echo {#} ::: a b c",
    "p -k --header : show {a} {b/} {c} ::: a 1 2 ::: b p/q",
    "p -k --header : show {size} {name.} <table; p -k --header 0 show {table} :::: table",
    r"printf 'a,b c\r\n1, 2\r\n' | p --header : -C , --tagstring {a} show {b c} '{b c}'",
    r"p -k --tagstring 'a{}\t{#}' -N2 show ::: 1 '2 2' 3; p --tag 'printf a\\rb\\r\\n' ::: x",
    "p -k --workdir d/{} 'touch made; pwd; :' ::: a 'b c'; p --wd d printenv ::: PWD",
    "p --wd . 'pwd; :' ::: a; p --wd /dev/null/x show ::: a || echo failed",
    "mkdir r; ln -s r l; p --wd l 'pwd; :' ::: a; p --tagstring '' show ::: a",
    "mkdir t; p --tmpdir t 'echo $TMPDIR' ::: a",
    "p -k --progress show ::: a b",
    "p -k --load 100000 --memfree 1k show ::: a b; p --load 100000% show ::: c",
    "p -N0 --nice 19 nice ::: a; p --env A --process-slot-var S 'echo $S' ::: a",
    r"p --results out 'echo {}; echo e >&2' ::: a 'b/c d' 'x\y' '' ::: 1",
    "p --results out -N2 show ::: a b c; p -u --results 'f/{.}' show ::: a.b",
    "p --results 'd{#}/' -v show ::: a; p --results r --retries 2 'echo {}; false' ::: a",
    "p --header : --results out show ::: z 1 ::: a 2; p --header : --results t show :::: table",
    "p --results out show ::: a; p --resume --results out 'touch ran{}' ::: a b",
    "p -j1 --joblog j exit ::: 1 0; p -j1 --resume --joblog j exit ::: 1 0 2 0; log j; rm j",
    "p -j1 --joblog j ::: 'exit 1' true 'kill $$'; p -k --resume-failed --joblog j show ::: a b c d"
    "; log j; rm j",
    "p --resume --joblog j show ::: a; p --resume --dry-run --joblog j show ::: a b; log j; rm j",
    "echo kept >j; p --dry-run --joblog j show ::: a; p --dry-run --joblog new show ::: a",
    "p --joblog +j 'echo e >&2; show' ::: a; log j; rm j",
    "p -kj2 --joblog j ::: 'await b; sleep 0.2' 'touch b'; log j; rm j",
    "PARALLEL=--dry-run p touch ::: x; PARALLEL='-k --tagstring \"a b\" show' p x ::: 1 2",
    "PARALLEL=--dry-run p --plain touch ::: x; PARALLEL='-I a' p -I b show a b ::: 1",
    r"mkdir -p .parallel; printf '# note\n--tag\n-I a\n' >.parallel/config; export HOME=$PWD"
    "; p show a ::: 1; PARALLEL='-I b' p show a b ::: 1; echo -v >.parallel/loud"
    "; p -J loud show ::: 1; rm -r .parallel",
    "mkdir -p x/parallel h; echo --tag >x/parallel/config; echo -v >h/config"
    "; XDG_CONFIG_HOME=x PARALLEL_HOME=h p show ::: 1; rm -r h",
    "seq 400000 | p -k --pipe wc; seq 400000 | p -k --pipe --block 0.5m wc",
    "seq 400000 >big; p -k --spreadstdin -N 150k wc <big; p -k --pipe -L75 wc <big; rm big",
    f"seq 9 | p -k --pipe -N2 -L2 {FRAMED}; seq 5 | p -k --pipe -n2 --tag {FRAMED}",
    f"echo /a, b/, /c, d/, | p -kN1 --pipe --recend ', ' --recstart / {FRAMED}",
    rf"printf '>a\n1\n>b\n2\n' | p -kN1 --pipe --recstart '>' --rrs {FRAMED}",
    rf"printf 'a\0b\0c' | p -kN1 --pipe --recend '\0' {FRAMED}",
    f"printf HHHHAAABBBC | p -k --pipe --header '.{{4}}' --block 3 --recend '' {FRAMED}",
    f"seq 6 | p -k --pipe -N2 --header : {FRAMED}; seq 6 | p -k --pipe -N3 --header 2 {FRAMED}",
    f"p --pipe {FRAMED} </dev/null; echo h | p --pipe --header : {FRAMED}",
    "seq 3 | p -k --pipe -N2 'cat; show {} {#}'",
    "seq 4 | p -j1 --pipe -N2 --retries 2 'cat >>seen; exit 3'",
    "seq 2 | p -j1 --pipe -N1 --joblog j --results 'o{#}' cat; log j; rm j",
    "seq 2 | p -k --pipe -N1 --joblog j wc; seq 4 | p -k --pipe -N1 --resume --joblog j cat; rm j",
    "echo a | p --pipe",
]


@pytest.fixture
def compare(terminal):
    needs.tools("parallel")

    def outcome(tool, script, stdin):
        scratch = terminal / "scratch"
        scratch.mkdir()
        result = terminal.run(f'cd scratch; p() {{ {tool} "$@"; }}; {PRELUDE}{script}; exit', stdin)
        files = {str(path): path.read_bytes() for path in scratch.rglob("*") if path.is_file()}
        shutil.rmtree(scratch)
        return (result.stdout, result.returncode, files), result.stderr

    def compare(script, stdin=""):
        theirs, their_errors = outcome("parallel", script, stdin)
        ours, our_errors = outcome("spoold parallel", script, stdin)
        assert ours == theirs, (script, stdin, our_errors, their_errors)

    return compare


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_prints_and_leaves_what_it_does_with_gnu(compare, script):
    compare(script)


@pytest.mark.parametrize("seed", range(12))
def test_generated_input_is_cut_into_the_blocks_that_gnu_makes(compare, seed):
    generator = random.Random(seed)
    data = "".join(generator.choices("aaaab>\n\n", k=60))
    ends = ["", "--recend ab", "--recstart '>'", r"--recend '\n' --recstart '>'", "--rrs"]
    sizes = ["", "-N3", "-L2", "-N2 -L3"]
    flags = f"--block {generator.randint(4, 20)} {ends[seed % 5]} {sizes[seed % 4]}"
    compare(f"p -k --pipe {flags} {FRAMED}", data)
