"""What a million tasks in the queue, or in the history, do to the cost of everything else."""

import signal
import time
from contextlib import ExitStack, suppress
from functools import partial

from benchmarks import footprint, method, rates
from spoold.errors import NoDaemon
from spoold.model.launch import Result
from tests.rigs import store

MILLION = 1_000_000


def invent_history(daemon):
    """Through the store, since running them would take a quarter of an hour."""
    scheduler, now = store.open_scheduler(daemon.root), time.time()
    for first in range(0, MILLION, 10_000):
        with scheduler.db.transaction():
            for number in range(first, first + 10_000):
                task = scheduler.accept(store.proposal(now, name=f"old{number}.sh"))
                result = Result("exit", exit_code=int(number % 50 == 0))
                scheduler.finish(store.start(scheduler, task, 1, now), result, now)
    scheduler.db.close()


def queue_backlog(daemon):
    """It needs all five slots, and one is held."""
    (daemon.scratch / "backlog.tasks").write_text("true\n" * MILLION)
    began = time.perf_counter()
    submit, longest = daemon.begin("submit", "--weight=5", "--priority=-1", "backlog.tasks"), 0
    while submit.poll() is None:
        asked = time.perf_counter()
        daemon.counts()
        longest = max(longest, time.perf_counter() - asked)
        time.sleep(0.02)
    assert daemon.counts()["queued"] == MILLION
    took = time.perf_counter() - began
    print(f"\nA batch of 1,000,000 is queued in {took:.0f} s.", end=" ")
    print(f"The slowest answer meanwhile takes {longest * 1000:.0f} ms.")


def task_cost(daemon):
    return 1000 / rates.rate(daemon, 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait "job*"')


def status_cost(daemon):
    return 1000 * method.timed(daemon, [*daemon.command, "status"])


def start_cost(daemon):
    def answers():
        with suppress(NoDaemon):
            return daemon.counts()

    daemon.stop(signal.SIGUSR2)
    began = time.perf_counter()
    daemon.launch()
    while not answers():
        time.sleep(0.001)
    return 1000 * (time.perf_counter() - began)


def run():
    with ExitStack() as stack:
        names = ("empty", "1,000,000 queued", "1,000,000 in history")
        daemons = {name: stack.enter_context(method.scratch_daemon()) for name in names}
        _, queued, history = daemons.values()
        invent_history(history)
        for daemon in daemons.values():
            daemon.start("slots = 5")
            daemon.submit("exec sleep 1d")
            method.write_no_ops(daemon, rates.TASKS)
        queue_backlog(queued)
        resident = {
            name: [footprint.megabytes(d.process.pid, "Rss")] for name, d in daemons.items()
        }
        method.report("The daemon's resident memory, in MB", resident, digits=1)
        for title, cost, digits in (
            ("A dropped no-op", task_cost, 3),
            ("spoold status", status_cost, 1),
            ("Start-up, until the first answer", start_cost, 1),
        ):
            samples = method.interleave({n: partial(cost, d) for n, d in daemons.items()})
            method.report(f"{title}, in ms", samples, against=["empty"], digits=digits)
