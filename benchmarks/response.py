"""How soon a slot is refilled, a drop is started, and a command answers."""

import sys
import time
from functools import partial

from benchmarks import method
from tests.rigs.waiting import until

SETTLE = 0.2  # the default


# Its clock at its first and last line, and the nanoseconds for which it had lived before the first.
TIMED_TASK = """#!/bin/bash
read -r ran waited _ < /proc/$$/schedstat; began=$EPOCHREALTIME
sleep 0.05
echo $((ran + waited)) $began $EPOCHREALTIME >> {}
"""


def busy():
    def shares(command):
        method.timed(daemon, command)
        spans = [tuple(map(float, line.split())) for line in method.take_traces(daemon)]
        assert len(spans) == 1000, "not all ran once"
        whole = 10 * (max(end for *_, end in spans) - min(began for _, began, _ in spans))
        lines = sum(end - began for _, began, end in spans)
        return 100 * (lines + sum(lived for lived, *_ in spans) / 1e9) / whole, 100 * lines / whole

    commands = {
        "bash FIFO loop": "set -- 10 jobs/*" + method.FIFO_LOOP,
        "xargs -P10": r"printf '%s\n' jobs/* | xargs -n1 -P10 bash",
        "cp, spoold wait": 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait',
    }
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 10")
        method.write_scripts(daemon, 1000, lambda _: TIMED_TASK.format(daemon.scratch / "ran"))
        samples = method.interleave({n: partial(shares, c) for n, c in commands.items()}, rounds=3)
    for index, start in enumerate(("its process's creation", "its first line")):
        title = f"1,000 tasks of 50 ms on 10 slots: busy from {start} to its last line, in %"
        method.report(
            title, {n: [s[index] for s in found] for n, found in samples.items()}, digits=1
        )


def latency():
    def once():
        ran = daemon.scratch / "ran"
        daemon.drop("job.sh", f"#!/bin/bash\necho $EPOCHREALTIME >> {ran}\n")
        dropped = time.time()
        time.sleep(SETTLE + 0.1)  # polling now would compete with what is measured
        until(lambda: ran.exists() and ran.stat().st_size)
        return 1000 * (float(method.take_traces(daemon)[0]) - dropped - SETTLE)

    with method.scratch_daemon() as daemon:
        daemon.start()
        samples = method.interleave({"warm runner": once}, rounds=40)
    method.report("From a drop to its first line, beyond settle, in ms", samples, digits=1)


def commands():
    with method.scratch_daemon() as daemon:
        daemon.start()
        lines = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "import click": [sys.executable, "-c", "import click"],
            "spoold submit": [*daemon.command, "submit", "--", "true"],
            "spoold status": [*daemon.command, "status"],
            "spoold xargs": [*daemon.command, "xargs", "true"],
        }
        contenders = {n: lambda c=c: 1000 * method.timed(daemon, c) for n, c in lines.items()}
        samples = method.interleave(contenders, rounds=40)
        daemon.until_count("succeeded", 41)
    peers = ["python -c pass", "import click"]
    method.report("The whole process, in ms", samples, against=peers, digits=1)
