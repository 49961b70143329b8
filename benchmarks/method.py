"""How every figure is taken and shown."""

import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.rigs.daemon import Daemon

ROUNDS = int(os.environ.get("ROUNDS", "7"))

# The idiom that spoold replaces. $1 is the number of slots, and the rest are the scripts.
FIFO_LOOP = r"""
    mkfifo tokens; exec 3<>tokens; rm tokens
    for ((i = 0; i < $1; i++)); do echo >&3; done
    for script in "${@:2}"; do read -r -u 3; { "$script"; echo >&3; } & done
    wait
"""


@contextmanager
def scratch_daemon():
    """Not yet started. Under /var/tmp, since /tmp may be in memory, where a sync costs nothing."""
    root = Path(tempfile.mkdtemp(prefix="spoold-bench-", dir="/var/tmp"))
    daemon = Daemon(root)
    try:
        yield daemon
    finally:
        daemon.clean_up()
        shutil.rmtree(root)


def write_scripts(daemon, number, text):
    """Into scratch/jobs. `text` is given each one's number."""
    (daemon.scratch / "jobs").mkdir()
    for each in range(number):
        path = daemon.scratch / "jobs" / f"job{each}.sh"
        path.write_text(text(each))
        path.chmod(0o755)


def write_no_ops(daemon, number, header=""):
    ran = daemon.scratch / "ran"
    write_scripts(daemon, number, lambda each: f"#!/bin/sh\n{header}echo {each} >> {ran}\n")


def take_traces(daemon):
    """The lines that the tasks have written since the last call."""
    ran = daemon.scratch / "ran"
    lines = ran.read_text().splitlines()
    ran.unlink()
    return lines


def require_each_ran_once(daemon, number):
    assert Counter(take_traces(daemon)) == Counter(map(str, range(number))), "not all ran once"


def timed(daemon, command):
    """Seconds that a command takes; a string is run by bash."""
    command = ["bash", "-ec", command] if isinstance(command, str) else command
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    began = time.perf_counter()
    subprocess.run(command, check=True, env=daemon.env, cwd=daemon.scratch, **quiet)
    return time.perf_counter() - began


def interleave(contenders, rounds=ROUNDS):
    """Each contender's samples, after a round to warm up. Each round begins with the next."""
    samples = {name: [] for name in contenders}
    names = list(contenders)
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(contenders[name]())
    return {name: found[1:] for name, found in samples.items()}


def report(title, samples, against=(), digits=0):
    """The median, the range, and the median's ratio to that of each name in `against`."""
    heads = "".join(f"{'/ ' + name:>20}" for name in against)
    print(f"\n{title}\n{'':28}{'median':>10}{'range':>22}{heads}")
    for name, found in samples.items():
        spread = f"{min(found):,.{digits}f} to {max(found):,.{digits}f}"
        ratios = "".join(f"{median(found) / median(samples[each]):>19.2f}x" for each in against)
        print(f"{name:28}{median(found):>10,.{digits}f}{spread:>22}{ratios}", flush=True)
