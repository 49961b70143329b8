"""What the tests of the guard share."""

import os
import shlex
import signal
import subprocess

from tests.rigs import processes
from tests.rigs.waiting import PATIENCE, until

# Nothing is taken until the config is changed, however slow the machine is.
HELD = 'settle = "1h"\nslots = 1\n'
WITHOUT_FANOTIFY = ["setpriv", "--bounding-set=-sys_admin"] if not os.geteuid() else []


def bash(daemon, script):
    """Run commands. $S is the spool, and `make WORD` prints a script that marks that word."""
    prelude = (
        f"S={daemon.spool}; make() {{ echo {shlex.quote(daemon.mark('WORD'))} | sed s/WORD/$1/; }}"
    )
    command = ["bash", "-ec", f"{prelude}\n{script}"]
    subprocess.run(command, check=True, cwd=daemon.scratch, env=daemon.env, timeout=2 * PATIENCE)


def take_all(daemon, status=0):
    daemon.configure('settle = "10ms"\nslots = 1')
    daemon.restart()
    return daemon.wait(status=status)


def protection(daemon):
    return daemon.json("status")["queues"][0]["protection"]


def guard_of(daemon):
    (guard,) = daemon.processes("spoold-guard")
    return guard


def is_idle(guard):
    return all(processes.stat(thread)[0] == "S" for thread in os.listdir(f"/proc/{guard}/task"))


def stall(guard):
    """Stop a guard. Its serving thread works on until the main thread has taken the signal."""
    os.kill(guard, signal.SIGSTOP)
    until(lambda: processes.stat(guard)[:1] == ["T"] or not processes.is_alive(guard))


def rejected(daemon):
    return [task["name"] for task in daemon.tasks() if task["state"] == "rejected"]
