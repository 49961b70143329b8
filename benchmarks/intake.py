"""What taking files costs: with many queues, in a long chain, and in a hot folder."""

import os
import shutil
import signal
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import footprint, method
from tests.rigs import processes
from tests.rigs.waiting import until

TASKS, FILES, IGNORED = 1000, 10_000, 100_000

# The usual loops: one file at a time, or each in the background. $1 is the handler.
WATCH_LOOP = """inotifywait -m -e close_write --format %w%f watched 2> listening |
    while read -r file; do sh -c "$1" handler "$file" {} done"""


def idle_queues(number):
    return "slots = 4\n" + "".join(f"[queues.q{each}]\n" for each in range(number))


def idle_share(daemon, seconds=9):
    """Return the % of a core that the daemon and its guard use."""

    def cpu_seconds():
        pids = [daemon.process.pid, *daemon.processes("spoold-guard")]
        return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9

    daemon.run("status")
    before = cpu_seconds()
    time.sleep(seconds)
    return (cpu_seconds() - before) / seconds * 100


def queues():
    def seconds(daemon):
        took = method.timed(daemon, 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait')
        method.require_each_ran_once(daemon, TASKS)
        return took

    with ExitStack() as stack:
        contenders = {}
        for number in (0, 200):
            daemon = stack.enter_context(method.scratch_daemon()).start(idle_queues(number))
            method.write_no_ops(daemon, TASKS)
            contenders[f"{number} idle queues"] = partial(seconds, daemon)
        samples = method.interleave(contenders, rounds=5)
    method.report(f"{TASKS:,} dropped no-ops, in s", samples, ["0 idle queues"], digits=2)

    with method.scratch_daemon() as many, method.scratch_daemon() as full:
        full.spool.mkdir()
        for number in range(IGNORED):
            os.mknod(full.spool / f"{number}.txt")
        shares = {
            "1,000 queues": [idle_share(many.start(idle_queues(999)))],
            f"{IGNORED:,} files left alone": [idle_share(full.start("handler = ':'\nmatch = 'x'"))],
        }
    method.report("Idle, in % of a core", shares, digits=2)


def chain():
    def seconds(length):
        with method.scratch_daemon() as daemon:
            daemon.start()
            ran, last = daemon.scratch / "ran", length - 1

            def script(each):
                header = f"# spoold: after=job{each + 1}.sh\n" if each < last else ""
                return f"#!/bin/sh\n{header}echo {each} >> {ran}\n"

            method.write_scripts(daemon, length, script)
            took = method.timed(daemon, 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait')
            assert method.take_traces(daemon) == [*map(str, range(last, -1, -1))], "out of order"
        return took

    samples = method.interleave({f"{n:,}": partial(seconds, n) for n in (500, 5000)}, rounds=2)
    method.report("A chain of afters, in reverse order of names, in s", samples, ["500"], digits=2)


def hot_folder():
    results = {}
    for name in ("spoold, 4 slots", "inotifywait loop", "inotifywait loop with &"):
        with method.scratch_daemon() as daemon:
            results[name] = _handle_files(daemon, name)
    print(f"\n{FILES:,} files copied into a hot folder")
    print(f"{'':28}" + "".join(f"{head:>16}" for head in next(iter(results.values()))))
    for name, figures in results.items():
        print(f"{name:28}" + "".join(f"{figure:>16,.0f}" for figure in figures.values()))

    resident = {}
    for size in (1 << 10, 50 << 30):
        with method.scratch_daemon() as daemon:
            daemon.start("handler = ':'\nsettle = 0.01")
            os.truncate(daemon.drop(".file", ""), size)
            (daemon.spool / ".file").rename(daemon.spool / "file")
            daemon.wait("file")
            resident[f"{size:,} bytes"] = [footprint.megabytes(daemon.process.pid, "Rss")]
    method.report("The daemon's memory after a file, in MB", resident, digits=1)


def _handle_files(daemon, contender):
    ran = daemon.scratch / "ran"
    ran.touch()
    handler = f'read number < "$1"; echo $number >> {ran}'
    method.write_scripts(daemon, FILES, lambda each: f"{each:05}\n")
    if contender.startswith("spoold"):
        daemon.start(f"slots = 4\nsettle = 0.2\nhandler = '{handler}'")
        folder = daemon.spool
    else:
        assert shutil.which("inotifywait"), "Run: apt install inotify-tools"
        (folder := daemon.scratch / "watched").mkdir()
        loop = WATCH_LOOP.format("&" if "&" in contender else ";")
        daemon.process = daemon.popen(["bash", "-c", loop, "loop", handler])
        log = daemon.scratch / "listening"
        until(lambda: log.exists() and "established" in log.read_text())
    os.sync()
    began = progressed = time.perf_counter()
    daemon.popen(["cp", "-rT", "jobs", folder])
    handled = peak = 0
    while handled < FILES and time.perf_counter() < progressed + 5:
        time.sleep(0.05)
        peak = max(peak, _descendants(daemon.process.pid))
        if (now := ran.stat().st_size // len("00000\n")) > handled:
            handled, progressed = now, time.perf_counter()
    daemon.stop(signal.SIGTERM)
    runs = Counter(method.take_traces(daemon))
    return {
        "files a second": handled / (progressed - began),
        "peak processes": peak,
        "missed": FILES - len(runs),
        "handled twice": sum(times > 1 for times in runs.values()),
    }


def _descendants(pid):
    """Count a process and all below it."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return processes.is_alive(pid) + sum(map(_descendants, children))
