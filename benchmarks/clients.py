"""How fast one Python process submits, and what a long history does to `list`."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import method
from spoold import Client
from spoold.model.launch import Result
from tests.rigs import store

SUBMISSIONS = 2000
HISTORY = 300_000


def submit_rate(daemon, queue, threads):
    with Client(root=daemon.root) as spool, ThreadPoolExecutor(threads) as pool:

        def submit_many(_):
            return [spool.submit(["true"], queue=queue).id for _ in range(SUBMISSIONS // threads)]

        began = time.perf_counter()
        ids = {each for some in pool.map(submit_many, range(threads)) for each in some}
        took = time.perf_counter() - began
    assert len(ids) == SUBMISSIONS
    daemon.run("wait", "--queue=default")
    return SUBMISSIONS / took


def sync_rate(daemon):
    """Appends a second, each with a sync: no durable submission can be quicker."""
    with open(daemon.scratch / "synced", "wb", buffering=0) as file:
        began = time.perf_counter()
        for _ in range(SUBMISSIONS):
            file.write(bytes(1024))
            os.fdatasync(file.fileno())
        return SUBMISSIONS / (time.perf_counter() - began)


def submit():
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 4\n[queues.paused]")
        daemon.run("pause", "paused")
        contenders = {
            "1 thread, paused queue": partial(submit_rate, daemon, "paused", 1),
            "1 thread, tasks running": partial(submit_rate, daemon, "default", 1),
            "8 threads, tasks running": partial(submit_rate, daemon, "default", 8),
            "write and sync alone": partial(sync_rate, daemon),
        }
        samples = method.interleave(contenders, min(method.ROUNDS, 5))
        method.report("Durable submissions a second from one Python process", samples)


def invent_history(daemon):
    scheduler, now = store.open_scheduler(daemon.root), time.time() - HISTORY / 1000
    for first in range(0, HISTORY, 10_000):
        with scheduler.db.transaction():
            for number in range(first, first + 10_000):
                now += 0.001
                task = scheduler.accept(store.proposal(now, name=f"old{number}.sh"))
                result = Result("exit", exit_code=int(number % 50 == 0))
                scheduler.finish(store.start(scheduler, task, 1, now), result, now + 0.0005)
    scheduler.db.close()


def list_cost(daemon, *flags, lines=None):
    """Milliseconds until so many lines have come, or all."""
    began = time.perf_counter()
    command = daemon.begin("list", *flags, text=False, stderr=subprocess.DEVNULL)
    seen = 0
    while seen < (lines or 2 * HISTORY) and (data := command.stdout.read1(1 << 20)):
        seen += data.count(b"\n")
    took = time.perf_counter() - began
    command.stdout.close()
    command.wait()
    assert seen >= (lines or HISTORY)
    return 1000 * took


def listing():
    with method.scratch_daemon() as daemon:
        invent_history(daemon)
        daemon.start()
        contenders = {
            "its first task": partial(list_cost, daemon, lines=2),
            "the last task, by name": partial(list_cost, daemon, f"old{HISTORY - 1}.sh", lines=2),
            "all": partial(list_cost, daemon),
            "all, as JSON": partial(list_cost, daemon, "--json"),
        }
        samples = method.interleave(contenders, min(method.ROUNDS, 3))
        method.report(f"spoold list of {HISTORY:,} tasks, in ms", samples)
