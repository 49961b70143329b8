"""One table of batches and options gives the same results under the daemon and under `run`.

Each case is a directory of files. Its tasks write to $T, and what they wrote must be as expected.
"""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from spoold.fanout.run.plan import NEEDS_DAEMON
from spoold.model.options import OPTIONS
from tests.rigs.daemon import Daemon
from tests.rigs.waiting import PATIENCE

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    files: dict[str, str]  # the first is submitted, or else the directory "d" that it is in
    trace: str
    flags: str = ""
    reason: str | None = None  # part of what is said of a failure


def batch(lines, trace, flags="", reason=None):
    return Case({"b.tasks": lines}, trace, flags, reason)


def script(text, trace, flags="", reason=None, **neighbours):
    return Case({"a.sh": text, **neighbours}, trace, flags, reason)


LATE = "sleep 0.3; echo late >>$T"
AWAIT = "until grep -q {} $T; do sleep 0.01; done"
STARTED_LATE = '[ $(date +%s) -ge "$SOON" ] && echo late >>$T'
# The second attempt notes whether it waited at least one second, and less than the default ten.
WAITED = """
[ $SPOOLD_ATTEMPT = 1 ] && date +%s%N >first && exit 1
pause=$(( ($(date +%s%N) - $(<first)) / 1000000000 ))
((1 <= pause && pause < 10)) && echo waited >>$T
"""

# A case that is named after an option fails if that option is ignored.
CASES = {
    "timeout": script("sleep 600; echo no >>$T", "", "--timeout 0.2", "timeout of 200ms"),
    "kill_after": script(
        "trap '' TERM; sleep 8; echo no >>$T", "", "--timeout 3 --kill-after 0.1", "timeout"
    ),
    "retries": script(
        "echo $SPOOLD_ATTEMPT >>$T; exit 4", "1 2 3", "--retries 2 --retry-delay 0", "status 4"
    ),
    "retry_delay": script(WAITED, "waited", "--retries 1 --retry-delay 1"),
    "priority": Case(
        {f"d/{n}": f"# spoold: priority={p} weight=999\necho {n} >>$T" for n, p in ("a0", "b5")},
        "b a",
    ),
    "weight": batch("echo + >>$T; sleep 0.2; echo - >>$T\n" * 2, "+ - + -", "--weight 999"),
    "delay": script(STARTED_LATE, "late", "--delay 3"),
    "at": script(STARTED_LATE, "late", '--at "$(date -Is -d @$SOON)"'),
    "nice": script("nice >>$T", "19", "--nice 19"),
    "umask": script("umask >>$T", "0077", "--umask 077"),
    "cwd": script("ls >>$T", "file", "--cwd sub", **{"sub/file": ""}),
    "env": script("# spoold: env=A=1 env=B=1\necho $A$B >>$T", "12", "--env B=2"),
    "standalone": script(  # a script with Windows line ends cannot run in place
        'test -f "$0" && echo ran >>$T\r\n', "ran", "--standalone"
    ),
    "keep_going": batch("false\nwait\necho later >>$T", "later", "--keep-going", "exit status 1"),
    "weight 0 waits for no slot": Case(
        {
            "d/a": f"# spoold: weight=999 priority=1\necho heavy >>$T; {AWAIT.format('light')}",
            "d/b": f"# spoold: weight=0\n{AWAIT.format('heavy')}; echo light$SPOOLD_SLOT >>$T",
        },
        "heavy light0",
    ),
    "cwd in the home": script("ls >>$T", "file", "--cwd '~/sub'", **{"home/sub/file": ""}),
    "cwd is missing": script("echo no >>$T", "", "--cwd /nowhere", "working directory /nowhere"),
    "an interpreter on the task's PATH": script(
        "#!/usr/bin/env mine\n",
        "mine",
        "--env PATH=$PWD/bin",
        **{"bin/mine": "#!/bin/sh\necho mine >>$T"},
    ),
    "no interpreter": script("#!/no/such\n", "", "", "could not start: /no/such: No such file"),
    "a failed stage": batch("false | cat\nwait\necho no >>$T", "", "", "exit status 1"),
    "a signal": batch("kill -KILL $$", "", "", "killed by SIGKILL"),
    "a job with no environment": batch(
        f'env -i PATH=/bin sh -c "{LATE}" >/dev/null 2>&1 & true\nwait\necho next >>$T', "late next"
    ),
    "a job that ignores HUP with its script": batch(
        f"trap '' HUP; ({LATE}) & true\nwait\necho next >>$T", "late next"
    ),
    "a job that times out": batch(
        "env -i sleep 600 & true", "", "--timeout 3", "(sleep) in the background"
    ),
    **{
        f"a server under {tool}": batch(
            f"{tool} sh -c '{AWAIT.format('next')}' >/dev/null 2>&1 & true\nwait\necho next >>$T",
            "next",
        )
        for tool in ("nohup", "setsid")
    },
    "neighbours": Case(
        {"d/1-x/a.sh": '. "$(dirname "$0")/.env"', "d/1-x/.env": "echo found >>$T"}, "found"
    ),
    "a line stays out of ps": batch("grep -c secret /proc/$$/cmdline >>$T; true", "0"),
    "no signal is ignored or blocked": script(
        "#!/bin/sh\nexec sed -n 's/^Sig[IB]..:.//p' /proc/self/status >>$T", f"{0:016} {0:016}"
    ),
}
REFUSED = {"after": "x", "unique": "x", "lock": "x", "memory": "1G", "cpu": "1"}  # a value of each
COMMANDS = {"run": "spoold run -j4", "daemon": "spoold submit --wait --queue $QUEUE"}


def play(daemon, way, number, case):
    home = daemon.scratch / f"{way}{number}"
    for name, text in case.files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755)
    given = next(iter(case.files)).partition("/")[0]
    env = {"T": f"{home}/trace", "HOME": f"{home}/home", "QUEUE": f"q{number}"}
    clock = "export SOON=$(($(date +%s) + 3))"
    done = subprocess.run(
        [
            "env",
            "--default-signal",
            "bash",
            "-c",
            f": >$T; {clock}; {COMMANDS[way]} {case.flags} {given}",
        ],
        cwd=home,
        env=daemon.env | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    return done, " ".join((home / "trace").read_text().split())


@pytest.fixture(scope="module")
def results(request):
    """Most cases only wait, so the selected ones are played at once, each in its own queue."""
    tests = [test for test in request.session.items if "results" in test.fixturenames]
    selected = {test.callspec.params["name"] for test in tests if test.module is request.module}
    daemon = Daemon(Path(tempfile.mkdtemp(prefix="spoold-")).resolve())
    try:
        daemon.start("slots = 4\n" + "".join(f"[queues.q{n}]\n" for n in range(len(CASES))))
        with ThreadPoolExecutor(8) as pool:
            yield {
                (name, way): pool.submit(play, daemon, way, number, case)
                for number, (name, case) in enumerate(CASES.items())
                for way in COMMANDS
                if name in selected
            }
    finally:
        daemon.clean_up()
        shutil.rmtree(daemon.root)


@pytest.mark.parametrize("way", COMMANDS)
@pytest.mark.parametrize("name", CASES)
def test_the_daemon_and_run_give_the_same_result(results, name, way):
    done, trace = results[name, way].result()
    assert (trace, bool(done.returncode)) == (CASES[name].trace, bool(CASES[name].reason)), done
    assert (CASES[name].reason or "") in done.stderr


@pytest.mark.parametrize("option", OPTIONS)
def test_run_honours_or_refuses_each_option(daemon, option):
    assert (option in CASES) != (option in NEEDS_DAEMON), "an option `in_run` needs a case"
    if option in NEEDS_DAEMON:
        text = f"# spoold: {option}={REFUSED[option]}\n{daemon.mark('ran')}"
        assert f'"{option}" needs the daemon' in daemon.run("run", "-", input=text, status=1).stderr
        assert daemon.trace() == []
