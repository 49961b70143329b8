"""What a task costs on Slurm, beside plain sbatch. As root: python -m benchmarks.slurm

The contenders take turns on one cluster, of two nodes with two CPUs each, so that whatever else
the machine does falls on all of them alike.
"""

import argparse
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.rigs.daemon import Daemon
from tests.rigs.slurm import Cluster

CONFIG = """\
[queues.local]
slots = 4
[queues.tight]
backend = "slurm"
slots = 4
[queues.roomy]
backend = "slurm"
slots = 16
"""


def with_sbatch(cluster, scratch, count):
    """Submit them all at once. The last line of a file is the cheapest way to see them end."""
    done = Path(tempfile.mkdtemp(dir=scratch)) / "done"
    done.touch()
    submit = f"sbatch --quiet --output={done}.%j --wrap='echo >> {done}'"
    cluster.run("bash", "-ec", f"for _ in $(seq {count}); do {submit}; done")
    while done.stat().st_size < count:
        time.sleep(0.01)


def with_spoold(daemon, queue, count):
    batch = daemon.scratch / "empty.tasks"
    batch.write_text(":\n" * count)
    daemon.run("submit", "--wait", "--queue", queue, batch, timeout=None)


def measure(cluster, contenders, count, rounds):
    seconds = {name: [] for name in contenders}
    for turn in range(rounds):
        for place, (name, run) in enumerate(contenders.items()):
            while cluster.jobs(states="pending,running,completing"):
                time.sleep(0.05)
            # Slurm starts jobs on a beat of one second. Each contender meets it at the same spread
            # of moments, not at the one where its predecessor happened to end.
            time.sleep(1 + (turn / rounds + place / len(contenders) / rounds))
            began = time.monotonic()
            run(count)
            seconds[name].append(time.monotonic() - began)
    return seconds


def cell(samples):
    return f"{statistics.median(samples):.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.umask(0o022)
    load = os.getloadavg()[0]
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster())
        daemon = Daemon(stack.enter_context(tempfile.TemporaryDirectory(prefix="spoold-")))
        stack.callback(daemon.clean_up)
        cluster.admit(daemon)
        daemon.start(CONFIG)
        contenders = {
            "plain `sbatch`": partial(with_sbatch, cluster, daemon.scratch),
            "spoold on Slurm, `slots = 16`": partial(with_spoold, daemon, "roomy"),
            "spoold on Slurm, `slots = 4`": partial(with_spoold, daemon, "tight"),
            "spoold on the host, `slots = 4`": partial(with_spoold, daemon, "local"),
        }
        one = measure(cluster, contenders, 1, 3 * options.rounds)
        many = measure(cluster, contenders, options.tasks, options.rounds)
    print(f"| | one task | {options.tasks} tasks | each of those |\n|---|---|---|---|")
    for name in contenders:
        each = 1000 * statistics.median(many[name]) / options.tasks
        print(f"| {name} | {cell(one[name])} | {cell(many[name])} | {each:.0f} ms |")
    print(f"\nMedians and ranges. Load: {load:.1f} before, {os.getloadavg()[0]:.1f} after.")


if __name__ == "__main__":
    main()
