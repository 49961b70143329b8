"""Input at or past a limit: a task that waits for thousands, and what must be refused at once."""

import time
from functools import partial

from benchmarks import jobs, method
from spoold import Client
from spoold.model.batch import MAX_TASKS

FEW, MANY = 500, 2000


def wait_cost(daemon, tie, number):
    """Milliseconds of the daemon's CPU, from the start of the waiting task to its end."""
    with Client(root=daemon.root) as spool:
        daemon.run("pause")
        script = "exec spoold wait $(cat ids)"
        waiting, ids = daemon.submit(script), []
        for _ in range(number):
            option = {"lock": "db"} if tie == "share a lock" else {"after": ids[-1:]}
            ids.append(spool.submit(["true"], **option).id)
        (daemon.scratch / "ids").write_text(" ".join(map(str, ids)))
        before = jobs.cpu_seconds(daemon)
        daemon.run("resume")
        assert spool.wait(waiting).state == "succeeded"
    return 1000 * (jobs.cpu_seconds(daemon) - before)


def waits():
    for tie in ("share a lock", "form a chain"):
        with method.scratch_daemon() as daemon:
            daemon.start("slots = 4")
            contenders = {f"{n:,} tasks": partial(wait_cost, daemon, tie, n) for n in (FEW, MANY)}
            samples = method.interleave(contenders, min(method.ROUNDS, 3))
        title = f"A task waits for others that {tie}, in ms of the daemon's CPU"
        method.report(title, samples, against=[f"{FEW:,} tasks"])


def refusal_cost(daemon, words, *arguments):
    began = time.perf_counter()
    done = daemon.run("submit", *arguments, status=None)
    assert done.returncode and words in done.stderr, done
    return 1000 * (time.perf_counter() - began)


def refusals():
    with method.scratch_daemon() as daemon:
        daemon.start()
        (daemon.scratch / "long.tasks").write_text("true\n" * (MAX_TASKS + 1))
        locks = [f"--lock=name{number}" for number in range(5000)]
        cost = partial(refusal_cost, daemon)
        contenders = {
            "an unknown queue": partial(cost, "nowhere", "--queue=nowhere", "--", "true"),
            "5,000 --lock flags": partial(cost, "lock", *locks, "--", "true"),
            f"a batch of {MAX_TASKS + 1:,} lines": partial(cost, "Split it", "long.tasks"),
        }
        samples = method.interleave(contenders)
    method.report("spoold submit is refused, in ms", samples, against=["an unknown queue"])
