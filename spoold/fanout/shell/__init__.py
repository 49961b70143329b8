"""`spoold shell`: shell functions that give a script's background jobs the slots of a pool."""

import os
import resource
import shlex
import sys

import spoold
from spoold.fanout.detaching import detach
from spoold.fanout.pool import UNLIMITED, Lender, Pool
from spoold.fanout.shell.broker import Broker

_FUNCTIONS = os.path.join(os.path.dirname(__file__), "functions.sh")

# If the eval lacks its quotes, the two lines join, and ":" is an argument.
_QUOTES_CHECK = """_spoold_guard() { [ "$#" = 0 ] && return; \
echo 'spoold: this needs quotes: eval "$(spoold shell)"' >&2; \
case $- in *i*) ;; *) exit 2;; esac; }; _spoold_guard
: ;
"""


def start(jobs: int | None, lender: Lender | None) -> int:
    """Leave a broker behind, which prints the code that leads the shell to it."""
    tell_ready = detach()
    # The script's own descriptors, a flock among them, must not outlive it here.
    os.closerange(3, tell_ready)
    os.closerange(tell_ready + 1, os.sysconf("SC_OPEN_MAX"))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each job takes a descriptor
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Pool(UNLIMITED if jobs == 0 else jobs, lender) as pool:
        broker = Broker(pool)
        with open(_FUNCTIONS) as functions:
            code = _QUOTES_CHECK + functions.read() + _connecting_code(broker, pool, jobs)
        sys.stdout.buffer.write(os.fsencode(code))
        sys.stdout.flush()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        os.chdir("/")
        os.write(tell_ready, b"\0")
        pool.wait(broker.is_done)
    return 0


def refusing_code(status: int) -> str:
    """Return functions that run nothing, and a call of one: `eval` of no code would succeed."""
    return (
        f"spoold_slot() {{ case $- in *i*) return {status};; *) exit {status};; esac; }}; "
        f"spoold_go() {{ return {status}; }}; spoold_wait() {{ return {status}; }}; spoold_wait"
    )


def _connecting_code(broker: Broker, pool: Pool, jobs: int | None) -> str:
    """Return the code that finds this broker, and that can start another like it."""
    library = os.path.dirname(spoold.__path__[0])  # the Debian package's is on no default path
    start = f"import sys; sys.path.insert(0, {library!r}); from spoold.cli import main; main()"
    again = [sys.executable, "-I", "-c", start, "shell"]
    if jobs is not None:
        again.append(f"--jobs={jobs}")
    if not pool.variables:
        again.append("--queue=")
    lines = [f"_spoold_{name}={path}" for name, path in broker.paths().items()]
    lines += [shlex.join(["export", f"{name}={value}"]) for name, value in pool.variables.items()]
    restart = f'_spoold_restart() {{ eval "$({shlex.join(again)})"; }}'
    return "\n".join([*lines, restart, '_spoold_ask begin "$0"\n'])
