"""What jobs cost while none is due and when all are, and `spoold jobs` over a long history."""

import math
import sqlite3
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks import method
from spoold.model.task import Task
from tests.rigs import store
from tests.rigs.waiting import until

JOBS = 1000
MILLION = 1_000_000
LONG_HISTORY = "and 1,000,000 in history"
IDLE = 15
PATIENCE = 600


def jobs(number, schedule):
    """`schedule` may hold {minute}, which differs from job to job."""
    table = "{{command = 'true', schedule = '" + schedule + "', expect = '5000d'}}"
    return "".join(f"jobs.job{n} = {table.format(minute=n % 60)}\n" for n in range(number))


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


def is_settled(daemon, state, number):
    """It reads the state from outside, since a request would cost the daemon something."""
    before = cpu_seconds(daemon)
    time.sleep(1)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        (found,) = db.execute("SELECT count(*) FROM tasks WHERE state = ?", [state]).fetchone()
    return found == number and cpu_seconds(daemon) - before < 0.01


def all_at_once():
    """All fall due in a paused queue, are skipped a minute later, and then run."""
    first = math.ceil(time.time() / 60 + 0.5) * 60
    minutes = ",".join(str(time.localtime(moment).tm_min) for moment in (first, first + 60))
    with ExitStack() as stack:
        daemons = {n: stack.enter_context(method.scratch_daemon()) for n in (JOBS, 10 * JOBS)}
        for number, daemon in daemons.items():
            daemon.start(jobs(number, f"{minutes} * * * *")).run("pause")
        for state, moment in [("queued", first), ("skipped", first + 60), ("succeeded", 0)]:
            time.sleep(max(moment - 1 - time.time(), 0))
            before = {number: cpu_seconds(daemon) for number, daemon in daemons.items()}
            assert not moment or time.time() < moment, "this machine is too slow"
            used = {}
            for number, daemon in daemons.items():
                if state == "succeeded":
                    daemon.run("resume")
                until(partial(is_settled, daemon, state, number), PATIENCE)
                used[f"{number:,} jobs"] = [1000 * (cpu_seconds(daemon) - before[number])]
            method.report(f"Until all are {state}, in ms of the daemon's CPU", used, ["1,000 jobs"])


def at_rest():
    numbers = {"no jobs": 0, "10,000 jobs": 10 * JOBS, "1,000 jobs": JOBS, LONG_HISTORY: JOBS}
    with ExitStack() as stack:
        daemons = {name: stack.enter_context(method.scratch_daemon()) for name in numbers}
        invent_history(daemons[LONG_HISTORY])
        for name, daemon in daemons.items():
            daemon.start(jobs(numbers[name], "{minute} 3 29 2 *")).run("jobs")
        before = {name: cpu_seconds(daemon) for name, daemon in daemons.items()}
        time.sleep(IDLE)
        used = {n: [(cpu_seconds(d) - before[n]) / IDLE * 100] for n, d in daemons.items()}
        method.report("The idle daemon, in % of a core", used, digits=3)
        samples = method.interleave({n: partial(listing_cost, d) for n, d in daemons.items()})
        method.report("spoold jobs, in ms", samples)


def run():
    at_rest()
    all_at_once()
