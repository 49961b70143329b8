"""GNU parallel's own examples, run with both tools: `python -m tests.gnu_examples [NAME...]`.

The examples are read from the installed manual pages. Each runs in a scratch directory, as the
user nobody, in network and PID namespaces of its own, which takes root to set up. The exit status
is 1 if an example differs in a way that is neither refused nor listed in our manual.

An example agrees if the exit status, the files, stdout and the jobs' stderr are the same. The order
of lines counts only under -k. Some examples race, so each gets up to four tries.
"""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.rigs import bundle

PAGES = ("parallel_tutorial", "parallel_examples")
MANUAL = Path(__file__).parents[1] / "docs/reference/xargs-and-parallel.md"
PATH = "/usr/bin:/bin"
NOBODY = 65534
PATIENCE = 600

LEFT_OUT = {
    "another host or the network": r"ssh|\s-S|--slf|--n?onall|--trc|SERVER|https?:|#SBATCH"
    r"|\b(wget|curl|ping|host|traceroute|rsync|lynx|youtube-dl|apt-file)\b",
    "a database": r"sql",
    "something outside its directory": r"\bsudo\b|\bps aux"
    r"|(?<![\w.}/])/(tmp|var|proc|etc|root|home|the|other)\b",
    "signals": r"kill|SIG\{",
    "a terminal or a display": r"tty|tmux|--interactive|zenity|CTRL-D",
    "no end, or ten million jobs": r"tail -n\+0 -f|inotifywait|seq .*\b(9{7}|10{7})\b",
    "not a whole shell command": r"\A#!|^R$|\[\.\.\. |^parallel: |\AUsage:|\AGNU parallel",
}

# What may differ on purpose, with the words by which our manual lists it.
DELIBERATE = {
    r"--(bar|eta|progress)\b": "`--bar`, `--eta`, `--progress`",
    r"--help": "`--help`",
    r'"\{\}"': '`"{}"` in double quotes',
}

# A program that an example makes up, or that is not installed, shows what it was given.
PRELUDE = """
command_not_found_handle() { printf '<%s>' "$@"; echo; cat; }
export -f command_not_found_handle
"""
# Files that the examples take for granted, made if an example names them.
INPUTS = (
    r"\b(?:[xy]?list|file_list|(?:text|big|my|input_)file|jobs_to_run|myinput"
    r"|\w+\.(?:txt|fasta|csv)|(?:table_file|addressbook)\.tsv)\b"
)
LINES = "Name\tE-mail address\n>one two\t2\nit's\t$HOME\n>*\t4\n"
SANDBOX = [
    *("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs"),
]


class Example(NamedTuple):
    name: str
    code: str


class Effect(NamedTuple):
    status: int
    stdout: list[bytes]
    stderr: list[bytes]  # without the tool's own messages
    files: dict[str, list[bytes]]


def code_blocks(roff):
    for block in re.findall(r"^\.Vb \d+\n(.*?)^\.Ve", roff, re.DOTALL | re.MULTILINE):
        escapes = {"&": "", "|": "", "e": "\\", "*(Aq": "'"}
        text = re.sub(r"\\(\*\(Aq|.)", lambda m, known=escapes: known.get(m[1], m[1]), block)
        yield re.sub(r"(?m)^ {1,2}", "", text)


def read_page(page):
    return gzip.decompress(Path(f"/usr/share/man/man7/{page}.7.gz").read_bytes()).decode()


def examples():
    for page in PAGES:
        for number, code in enumerate(code_blocks(read_page(page))):
            if re.search(r"(?m)(^|^\w+=\S+ |[|(;]|time|sudo|/bin/)\s*(parallel|sem)\b(?!:)", code):
                yield Example(f"{page.removeprefix('parallel_')}-{number}", code)


def reason_to_leave_out(code):
    reasons = (why for why, sign in LEFT_OUT.items() if re.search(sign, code, re.MULTILINE))
    return next(reasons, None)


def make_tools(base):
    """Make a directory for the PATH in which `parallel` and `sem` are ours, with no fallback."""
    (base / "bin").mkdir()
    spoold = bundle.build(base / "bundle")
    for tool in ("parallel", "sem"):
        (base / "bin" / tool).write_text(f'#!/bin/bash\nexec "{spoold}" {tool} "$@"\n')
        (base / "bin" / tool).chmod(0o755)


def make_tutorial_files(base):
    """Make the files that the tutorial's first section asks for, by its own commands."""
    section = read_page(PAGES[0]).partition('.SH "Input sources"')[0]
    commands = [code for code in code_blocks(section) if not reason_to_leave_out(code)]
    script = "".join(code for code in commands if " > " in code)
    (base / "tutorial/work").mkdir(parents=True)
    execute(base / "tutorial", script, PATH)


def furnish(work, base, code):
    work.mkdir(parents=True)
    for file in (base / "tutorial/work").iterdir():
        if file.name in code:
            shutil.copy(file, work)
    names = re.findall(INPUTS, code)
    suffixes = re.findall(r"[*\\](\.[a-z.]*[a-z0-9]+)", code)
    if suffixes or re.search(r"\b(ls|find)\b|::: \*", code):
        folder = "sounddir/" * ("sounddir" in code)
        stems = ("One", "two words", "it's")
        names += [f"{folder}{stem}{suffix}" for suffix in suffixes or [".txt"] for stem in stems]
    for name in names:
        (work / name).parent.mkdir(exist_ok=True)
        data = f"{LINES}{name}\n".encode()
        (work / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)
    if "destdir" in code:
        (work / "destdir").mkdir()
    for path in work.rglob("*"):
        os.utime(path, (1e9, 1e9))


def execute(scratch, code, path):
    (scratch / ".parallel").mkdir()
    for each in (scratch, *scratch.rglob("*")):
        os.chown(each, NOBODY, NOBODY)
    places = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(scratch))
    # The outer shell is the namespace's first process. Its `cat` waits for background jobs.
    return subprocess.run(
        [*SANDBOX, "bash", "-c", 'set -o pipefail; bash -c "$0" | cat', f"{PRELUDE}{code}\nexit"],
        cwd=scratch / "work",
        env={"PATH": path, "LANG": "C.UTF-8", "SHELL": "/bin/bash", **places},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE,
    )


def effect_of(example, base, path):
    """Run the example, and return what it did, with all of its stderr."""
    scratch = base / example.name
    furnish(scratch / "work", base, example.code)
    result = execute(scratch, example.code, path)
    # Without -k, the order of the jobs' output is a matter of chance.
    order = list if re.search(r"parallel .*-k", example.code) else sorted
    files = {
        str(file.relative_to(scratch)): order(file.read_bytes().split(b"\n"))
        for file in (scratch / "work").rglob("*")
        if file.is_file()
    }
    shutil.rmtree(scratch)
    errors = re.sub(rb"(?m)^parallel: This job .*\n.*\n", b"", result.stderr).splitlines()
    errors = sorted(line for line in errors if not line.startswith((b"parallel: ", b"spoold: ")))
    errors = [line for line in errors if not re.search(rb"elapsed|pagefaults", line)]  # time(1)
    stdout = re.sub(rb"\d\d:\d\d:\d\d", b"TIME", result.stdout)
    if "--ungroup" in example.code:  # jobs may then cut into each other's lines
        stdout = bytes(sorted(stdout))
    return Effect(result.returncode, order(stdout.split(b"\n")), errors, files), result.stderr


def judge(base, example):
    """Return the verdict on an example, and what supports it."""
    if reason := reason_to_leave_out(example.code):
        return "left out", reason
    all_ours, all_theirs = [], []
    for _ in range(4):  # a race in the example may go either way
        ours, messages = effect_of(example, base, f"{base}/bin:{PATH}")
        if refusal := re.search(rb'spoold: \w+ does not support (.*)\. "', messages):
            return "refused", refusal[1].decode()
        if ours.status == 255 and (error := re.search(rb"spoold: (.*)", messages)):
            return "refused", error[1].decode()
        theirs, _ = effect_of(example, base, PATH)
        all_ours.append(ours)
        all_theirs.append(theirs)
        if ours in all_theirs or theirs in all_ours:
            return "agrees", ""
    does_the_same = (ours.status, ours.files) == (theirs.status, theirs.files)
    for sign, listing in DELIBERATE.items():
        if does_the_same and re.search(sign, example.code) and listing in MANUAL.read_text():
            return "differs as listed", listing
    parts = zip(Effect._fields, ours, theirs, strict=True)
    details = [f"{part}: {a!r:.400}\n  GNU: {b!r:.400}" for part, a, b in parts if a != b]
    return "DIFFERS", "\n".join(["", example.code, *details])


def main(names):
    if os.geteuid():
        sys.exit("This needs root, to make namespaces and to become nobody.")
    chosen = [example for example in examples() if example.name in names or not names]
    tally = Counter()
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(3) as threads:
        base = Path(directory)
        base.chmod(0o755)
        make_tools(base)
        make_tutorial_files(base)
        for example, (verdict, detail) in zip(
            chosen, threads.map(partial(judge, base), chosen), strict=True
        ):
            tally[verdict] += 1
            print(f"{example.name:14}{verdict:19}{detail}", flush=True)
    ran = tally.total() - tally["left out"]
    print(f"\n{ran} ran, and {tally['agrees'] / max(ran, 1):.0%} agree: {dict(tally)}")
    return 1 if tally["DIFFERS"] or not ran else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
