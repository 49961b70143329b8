"""`spoold shell`: bash functions that run commands in a pool's slots."""

import os
import shlex
import sys

import spoold
from spoold.fanout.pool import UNLIMITED, Lender, Pool
from spoold.fanout.shell.broker import Broker

_FUNCTIONS = os.path.join(os.path.dirname(__file__), "functions.bash")

# Any shell can read this. If the eval lacks its quotes, the two lines join, and ":" is an argument.
_GUARD = b"""_spoold_guard() { [ $# = 0 ] && [ -n "${BASH_VERSION-}" ] && return; \
echo 'spoold: this needs bash, and quotes: eval "$(spoold shell)"' >&2; \
case $- in *i*) ;; *) exit 2;; esac; }; _spoold_guard
: ;
"""


def start(jobs: int | None, lender: Lender | None) -> int:
    """Leave a broker behind, which prints the code that leads bash to it."""
    ready, tell_ready = os.pipe()
    if pid := os.fork():
        os.close(tell_ready)
        return 0 if os.read(ready, 1) else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # The script's own descriptors, a flock among them, must not outlive it here.
    os.closerange(3, tell_ready)
    os.closerange(tell_ready + 1, os.sysconf("SC_OPEN_MAX"))
    _serve(Pool(UNLIMITED if jobs == 0 else jobs, lender), _command(jobs, lender), tell_ready)
    return 0


def refusing_code(status: int) -> str:
    """`eval` of nothing succeeds, so a failure has to be printed as code."""
    return f"spoold_go() {{ return {status}; }}; spoold_wait() {{ return {status}; }}; spoold_wait"


def _serve(pool: Pool, command: list[str], tell_ready: int) -> None:
    with pool:
        broker = Broker(pool)
        with open(_FUNCTIONS, "rb") as functions:
            call = shlex.join(["_spoold_begin", broker.requests.path, broker.notes.path, *command])
            sys.stdout.buffer.write(_GUARD + functions.read() + os.fsencode(f"{call}\n"))
            sys.stdout.flush()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        os.chdir("/")
        os.write(tell_ready, b"\0")
        pool.wait(broker.is_done)


def _command(jobs: int | None, lender: Lender | None) -> list[str]:
    library = os.path.dirname(spoold.__path__[0])  # the Debian package's is on no default path
    start = f"import sys; sys.path.insert(0, {library!r}); from spoold.cli import main; main()"
    command = [sys.executable, "-I", "-c", start, "shell"]
    if jobs is not None:
        command += ["-j", str(jobs)]
    # A borrowed slot's variables lead a nested fan-out to the same queue.
    return command if lender else [*command, "--queue="]
