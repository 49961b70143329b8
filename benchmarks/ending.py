"""How the time to end many running tasks grows with their number."""

import time
from datetime import datetime

from benchmarks import method

SIZES = (100, 1000)
TIMEOUT = 10  # seconds, in which a thousand tasks can all start


def start(daemon, number, *flags):
    daemon.start(f"slots = {number}")
    (daemon.scratch / "all.tasks").write_text("sleep 600; :\n" * number)
    daemon.run("submit", *flags, "all.tasks")


def cancel(number):
    """Return the seconds from the command until all have ended."""
    with method.scratch_daemon() as daemon:
        start(daemon, number)
        while len(daemon.processes("sleep")) < number:
            time.sleep(0.2)
        seconds = method.timed(daemon, "spoold cancel 1; ! spoold wait 1 2>/dev/null")
        assert daemon.counts()["cancelled"] == number and not daemon.processes("sleep")
        return seconds


def time_out(number):
    """Return the seconds from the first task's deadline until all have ended."""
    with method.scratch_daemon() as daemon:
        start(daemon, number, "--timeout", TIMEOUT)
        daemon.wait(1, status=1)
        ended = time.time()
        assert daemon.counts()["timed-out"] == number and not daemon.processes("sleep")
        return ended - datetime.fromisoformat(daemon.show(2)["started_at"]).timestamp() - TIMEOUT


def run():
    for title, measure, rounds in ("Cancelling", cancel, 3), ("Timing out", time_out, 1):
        samples = {f"{n:,} tasks": [measure(n) for _ in range(rounds)] for n in SIZES}
        against = [next(iter(samples))]
        method.report(f"{title} running tasks, in seconds", samples, against, digits=2)
