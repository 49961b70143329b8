"""What 1,000 jobs cost while nothing is due, and what `spoold jobs` costs over a long history."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import method
from spoold.model.task import Task
from tests.rigs import store

JOBS = 1000
MILLION = 1_000_000
IDLE = 15
CONFIG = "".join(
    f"jobs.job{n} = {{command = 'true', schedule = '{n % 60} 3 29 2 *', expect = '5000d'}}\n"
    for n in range(JOBS)
)


def invent_history(daemon):
    """Write only the tasks' rows: a third are the jobs' runs, a third alike, a third all unlike."""
    db, now = store.open_scheduler(daemon.root).db, time.time()
    ended = Task(
        None, "command", "", "default", 0, 0, now, "succeeded", started_at=now, ended_at=now
    )
    with db.transaction():
        for n in range(MILLION):
            name = (f"job{n % JOBS}", "tick.sh", f"scan{n}.pdf")[n % 3]
            db.insert("tasks", ended._replace(name=name))
    db.close()


def cpu_seconds(daemon):
    threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def listing_cost(daemon):
    return 1000 * method.timed(daemon, [*daemon.command, "jobs"])


def run():
    with ExitStack() as stack:
        names = ("no jobs", "1,000 jobs", "and 1,000,000 in history")
        daemons = {name: stack.enter_context(method.scratch_daemon()) for name in names}
        invent_history(daemons[names[2]])
        for daemon, config in zip(daemons.values(), ("", CONFIG, CONFIG), strict=True):
            daemon.start(config).run("jobs")
        before = {name: cpu_seconds(daemon) for name, daemon in daemons.items()}
        time.sleep(IDLE)
        used = {n: [(cpu_seconds(d) - before[n]) / IDLE * 100] for n, d in daemons.items()}
        method.report("The idle daemon, in % of a core", used, digits=3)
        samples = method.interleave({n: partial(listing_cost, d) for n, d in daemons.items()})
        method.report("spoold jobs, in ms", samples)
