"""What output costs: followers, the log of a large batch, and a relay of much."""

import subprocess
import time

from benchmarks import method
from tests.rigs.waiting import until

FOLLOWERS, BATCH, TASKS = 300, 30_000, 1000


def followers():
    with method.scratch_daemon() as alone, method.scratch_daemon() as followed:
        for daemon in (alone, followed):
            daemon.start("slots = 5")
            daemon.submit("while echo tick; do sleep 0.2; done")
            (daemon.scratch / "no-ops.tasks").write_text("true\n" * TASKS)
        for _ in range(FOLLOWERS // 10):
            logs = [followed.begin("log", "-f", 1, stdout=subprocess.DEVNULL) for _ in range(9)]
            followed.begin("log", "-f", 1).stdout.readline()
        until(lambda: len(followed.waiters()) == FOLLOWERS)
        assert all(each.poll() is None for each in logs)
        work = "spoold wait $(spoold submit no-ops.tasks)"
        contenders = {
            "no follower": lambda: 1000 * method.timed(alone, work),
            f"{FOLLOWERS} followers": lambda: 1000 * method.timed(followed, work),
        }
        title = f"{TASKS:,} tasks beside one that prints five lines a second, in ms"
        method.report(title, method.interleave(contenders, 5), against=["no follower"])


def first_line(daemon, task):
    began = time.perf_counter()
    with daemon.begin("log", task) as log:
        assert log.stdout.readline() == "1\n"
        return 1000 * (time.perf_counter() - began)


def large_batch():
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 16")
        lines = "".join(f"echo {number + 1}\n" for number in range(BATCH))
        (daemon.scratch / "many.tasks").write_text(lines)
        method.timed(daemon, "spoold wait $(spoold submit many.tasks)")
        contenders = {
            "one task": lambda: first_line(daemon, 2),
            "the batch's first line": lambda: first_line(daemon, 1),
            "the whole batch": lambda: 1000 * method.timed(daemon, f"spoold log 1 | grep {BATCH}"),
        }
        method.report(f"log of a batch of {BATCH:,}, in ms", method.interleave(contenders, 2))


def relay():
    with method.scratch_daemon() as daemon:
        daemon.start()
        length = 1536 << 20
        relayed = f"spoold submit --wait -- head -c {length} /dev/zero"
        took = method.timed(daemon, f"[ $({relayed} | (sleep 3; wc -c)) = {length} ]")
        print(f"\nsubmit --wait gives all of 1.5 GiB to a reader who is 3 s late in {took:.1f} s.")
