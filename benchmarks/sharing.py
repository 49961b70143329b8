"""How soon a task runs beside another user's backlog, or beside a long line for a lock."""

import time
from contextlib import ExitStack
from functools import partial

from benchmarks import method
from spoold import Client
from tests.rigs import store

BACKLOG = 100_000
OTHER_USER = 65534


def invent_backlog(daemon, source, **options):
    """Through the scheduler, which is quicker. Another user's tasks run only if we are root."""
    scheduler, now = store.open_scheduler(daemon.root), time.time()
    with scheduler.db.transaction():
        for _ in range(BACKLOG):
            scheduler.accept(store.proposal(now, source, **options))
    scheduler.db.close()


def round_trip(daemon):
    with Client(root=daemon.root) as spool:
        began = time.perf_counter()
        assert spool.submit(["true"]).wait().state == "succeeded"
        return 1000 * (time.perf_counter() - began)


def run():
    backlogs = {
        "empty": None,
        "100,000 wait for a lock": partial(invent_backlog, source=b"sleep 1d", lock=["db"]),
        "100,000 of another user": partial(invent_backlog, source=b"sleep 0.1", user=OTHER_USER),
    }
    with ExitStack() as stack:
        daemons = {name: stack.enter_context(method.scratch_daemon()) for name in backlogs}
        for name, daemon in daemons.items():
            if backlogs[name]:
                backlogs[name](daemon)
            daemon.start("slots = 2")
        samples = method.interleave({n: partial(round_trip, d) for n, d in daemons.items()}, 40)
    title = "From submit to result on 2 slots, where the other user's tasks take 100 ms, in ms"
    method.report(title, samples, against=["empty"], digits=1)
