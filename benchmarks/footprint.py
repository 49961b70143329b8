"""What spoold takes of the host for itself."""

import time
from pathlib import Path

from benchmarks import method
from tests.rigs.waiting import until

RUNNING = 500


def megabytes(pid, kind):
    summary = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(summary.partition(f"\n{kind}:")[2].split()[0]) * 1024 / 1e6


def own_processes(daemon):
    helpers = (
        daemon.processes("spoold-forksrv")
        + daemon.processes("spoold-runner")
        + daemon.processes("spoold-guard")
    )
    return [daemon.process.pid, *helpers]


def memory():
    with method.scratch_daemon() as daemon:
        daemon.start(f"slots = {RUNNING}")
        idle = megabytes(daemon.process.pid, "Rss")
        for number in range(RUNNING):
            daemon.drop(f"{number}.sh", f"#!/bin/sh\n{daemon.mark(number)}; exec sleep 1d\n")
        until(lambda: len(daemon.trace()) == RUNNING)
        total = sum(megabytes(pid, "Pss") for pid in own_processes(daemon))
    figures = {"idle daemon (RSS)": [idle], f"each of {RUNNING} tasks (PSS)": [total / RUNNING]}
    method.report("spoold's own memory, in MB", figures, digits=2)


def idle():
    def cpu_seconds():
        threads = [t for pid in own_processes(daemon) for t in Path(f"/proc/{pid}/task").iterdir()]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9

    with method.scratch_daemon() as daemon:
        daemon.start()
        time.sleep(1)  # the fork server starts in the background
        before = cpu_seconds()
        time.sleep(60)
        used = cpu_seconds() - before
    method.report("Idle for a minute, in % of a core", {"daemon": [used / 60 * 100]}, digits=3)
