"""Scripts that each find their directory, name, library, lock or other runs in another way.

None has an expected result. A test runs them by hand, and compares that with another way in.
"""

import os
import subprocess

from tests.rigs.waiting import PATIENCE, until

SH, BASH = "#!/bin/sh\n", "#!/bin/bash\n"
PYTHON, PERL = "#!/usr/bin/env python3\n", "#!/usr/bin/perl -w\n"

# @APP@ stands for their directory. These run once.
LONERS = {
    "dirname": SH + 'cd "$(dirname "$0")"; cat data; true',
    "strip": SH + 'cat "${0%/*}/data"; true',
    "readlink": SH + 'me=$(readlink -f "$0")\nhere=$(dirname "$me")\ncat "$here/data"; true',
    "glob": SH + 'for f in "$(dirname "$0")"/../app/da*; do echo "${f##*/}"; done',
    "basename": SH + 'echo "I am $(basename "$0"), with $# arguments"',
    "bare": 'echo "${0##*/}"',
    "payload": SH + "sed '1,/^exit$/d' \"$0\"\nexit\nthe payload",
    "again": SH + '[ "$1" ] || exec "$0" again\necho "$1"',
    "return": SH + "echo before; return; echo after",
    "library": SH + ". @APP@/lib/zero.sh",
    "source": BASH + 'cd "$(dirname "${BASH_SOURCE[0]}")"; source ./settings; echo "$WORD"',
    "guard": BASH + 'main() { echo ran; }\nif [[ ${BASH_SOURCE[0]} == "$0" ]]; then main; fi',
    "caller": BASH + 'main() { echo "${0##*/} ran"; }\nif [[ -z $(caller 0) ]]; then main; fi',
    "frame": BASH + 'echo "${0##*/}: $(caller), line $LINENO"',
    "sourced": BASH + 'return 2>/dev/null\necho "${0##*/} is not sourced"',
    "stack": BASH + "source @APP@/lib/stack.sh",
    "strict": "#!/bin/bash -eu\n" + 'f() { echo "${BASH_SOURCE[0]##*/} ${BASH_LINENO[0]}"; }; f',
    "depth": BASH + "if [[ -z ${FUNCNAME[0]} ]]; then echo top; fi",
    "trace": BASH + 'f() { read -r line name file < <(caller 0); echo "$name ${file##*/}"; }; f',
    "fd": BASH + 'basename "$(readlink /proc/$$/fd/255)"',
    "comm": BASH + "cat /proc/$$/comm",
    "process": BASH + "source @APP@/lib/process.sh",
    "parent": PYTHON + "import pathlib\nprint((pathlib.Path(__file__).parent / 'data').exists())",
    "argv": PYTHON + "import os, sys\nprint('data' in os.listdir(os.path.dirname(sys.argv[0])))",
    "path": PYTHON + "import os, sys\nprint('data' in os.listdir(sys.path[0]))",
    "import": PYTHON + "import neighbour",
    "main": PYTHON + "import sys\nsys.path.append('@APP@/lib')\nimport config",
    "split": "#!/usr/bin/env -S python3 -u\nimport os\nprint(os.path.basename(__file__), __name__)",
    "text": PYTHON + "print(len(open(__file__).read().splitlines()))\n",
    "spawn": PYTHON + "import multiprocessing\ndef f(): print('child')\n"
    "if __name__ == '__main__': multiprocessing.get_context('spawn').Process(target=f).start()",
    "file": PERL + '$_ = __FILE__; s|[^/]*$|data|; print -e $_ ? "found" : "lost";',
    "findbin": PERL + 'use FindBin; print -e "$FindBin::Bin/data" ? "found" : "lost";',
    "module": PERL + 'require "@APP@/lib/home.pl";',
    "modulino": PERL + 'sub main { print "ran" } main() unless caller;',
}
# These run twice at once. `meet` holds each run until the other has got as far.
RIVALS = {
    "flock": SH + 'exec 9<"$0"; flock -n 9 && echo alone || echo second; @MEET@',
    "beside": SH + 'exec 9>"$0.lock"; flock -n 9 && echo alone || echo second; @MEET@',
    "named": SH + 'mkdir "@APP@/${0##*/}.d" 2>/dev/null && echo alone || echo second; @MEET@',
    "pgrep": BASH + 'pgrep -cf "^/bin/bash $0"; @MEET@; exit',
    "pidof": BASH + 'pidof -x -o $$ "${0##*/}" >/dev/null && echo second; @MEET@; exit',
    "ps": BASH + 'ps -C "${0##*/}" -o comm=; @MEET@; exit',
    "fcntl": PYTHON + "import fcntl, os\nme = open(__file__)\n"
    "try: fcntl.flock(me, fcntl.LOCK_EX | fcntl.LOCK_NB)\nexcept OSError: print('second')\n"
    "os.system('@MEET@')",
    "data": PERL + 'print flock(DATA, 6) ? "alone" : "second"; system("@MEET@");\n__DATA__\n',
}
_NEIGHBOURS = {
    "data": "found\n",
    "settings": "WORD=found\n",
    "neighbour.py": "print('found')\n",
    "lib/zero.sh": 'cat "$(dirname "$0")/data"; true\n',
    "lib/stack.sh": 'cat "$(dirname "${BASH_SOURCE[1]}")/data"; true\n',
    "lib/process.sh": "cat /proc/$$/comm\n",
    "lib/config.py": "import __main__, os\n"
    "print('data' in os.listdir(os.path.dirname(__main__.__file__)))\n",
    "lib/home.pl": 'use FindBin; print -e "$FindBin::Bin/data" ? "found" : "lost";\n',
    "meet": 'echo >>"$1"; until [ "$(wc -l <"$1")" = 2 ]; do sleep 0.1; done\n',
}
NAMES = [*LONERS, *RIVALS]
# The process of a new script is named after its interpreter, which only a library notices here.
UNLIKE_WHEN_NEW = {"process"}
# A drop has no neighbours and a directory for each run, and the text of these does not show that
# they mind. The manual lists their kinds.
UNLIKE_AS_DROPS = {"library", "stack", "import", "main", "module", "file", "beside", "pgrep"}


class Site:
    """A directory of all the scripts. Their names begin with a tag, as other tests run them too."""

    def __init__(self, parent, seen_as=None):
        """`seen_as` is the path that `parent` has for those who run the scripts."""
        self.tag = f"t{os.urandom(2).hex()}"
        self.directory = parent / self.tag / "app"
        self.app = f"{seen_as or parent}/{self.tag}/app"
        for name in "lib", "met", "out":
            (self.directory / name).mkdir(parents=True)
        for name, text in _NEIGHBOURS.items():
            (self.directory / name).write_text(text)
        for name in NAMES:
            self.write(name)

    def file(self, name):
        return f"{self.tag}-{name}"

    def path(self, name):
        return f"{self.app}/{self.file(name)}"

    def text(self, name):
        text = (LONERS | RIVALS)[name].replace("@MEET@", f"sh @APP@/meet @APP@/met/{name}")
        return text.replace("@APP@", self.app)

    def write(self, name, text=None):
        (self.directory / self.file(name)).write_text(text or self.text(name))
        (self.directory / self.file(name)).chmod(0o755)

    def waiting(self):
        """Return how many rivals have had their first run get to the meeting."""
        return len(os.listdir(self.directory / "met"))

    def untagged(self, output):
        return output.replace(self.tag, "")

    def run(self, command, **options):
        """Run each as `command(path)`. Return, by name, each run's status, stdout and stderr."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = {"stdin": subprocess.DEVNULL, "cwd": "/", **pipes, **options}
        runs = [(name, subprocess.Popen(command(self.path(name)), **options)) for name in NAMES]
        until(lambda: self.waiting() == sum(process.poll() is None for _, process in runs))
        runs += [(name, subprocess.Popen(command(self.path(name)), **options)) for name in RIVALS]
        results = {name: [] for name in NAMES}
        for name, process in runs:
            output, errors = process.communicate(timeout=PATIENCE)
            results[name].append((process.returncode, self.untagged(output), errors))
        return results

    def queue(self, daemon, hand_in):
        """Return the same, where `hand_in(names)` makes a task of each, which bears its name."""

        def unfinished():
            counts = daemon.counts()
            return counts["running"] + counts["queued"]

        hand_in(NAMES)
        until(lambda: sum(daemon.counts().values()) == len(NAMES))
        until(lambda: self.waiting() == unfinished())
        hand_in(RIVALS)
        until(lambda: sum(daemon.counts().values()) == len(NAMES) + len(RIVALS))
        until(lambda: not unfinished())
        results = {name: [] for name in NAMES}
        for task in daemon.tasks():
            pieces = daemon.state.glob(f"output/*/{task['id']}/1/stdout.0")
            output = self.untagged("".join(piece.read_text() for piece in pieces))
            status = int(task["state"] != "succeeded")
            results[task["name"].partition("-")[2]].append((status, output, task["reason"] or ""))
        return results

    def submit(self, daemon, then_change=False):
        def hand_in(names):
            daemon.run("pause")
            for name in names if then_change else ():
                self.write(name)
            daemon.run("submit", *map(self.path, names))
            for name in names if then_change else ():
                self.write(name, "#!/bin/sh\necho a later version\n")
            daemon.run("resume")

        return self.queue(daemon, hand_in)

    def drop(self, daemon):
        return self.queue(
            daemon, lambda names: [daemon.drop(self.file(n), self.text(n)) for n in names]
        )


def by_hand(parent):
    results = Site(parent).run(lambda path: ["bash", "-c", '"$0"; exit', path])
    assert all(runs[-1][1] and not runs[-1][0] for runs in results.values()), results
    assert all(results[name][0] != results[name][1] for name in RIVALS), results
    return results


def compare(expected, results):
    """Return the names of those that failed with a remedy, and of those that differed otherwise."""
    remedies = "Give each version a path", "Give its path to `spoold submit`", "lock=NAME"
    refused, different = set(), set()
    for name, runs in results.items():
        if all(status and any(each in why for each in remedies) for status, _, why in runs):
            refused.add(name)
        elif [run[:2] for run in runs] != [run[:2] for run in expected[name]]:
            different.add(name)
    return refused, different
