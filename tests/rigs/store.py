"""A real state database and scheduler, without a daemon round them."""

import os
from itertools import count

from spoold.config import file, paths, reader
from spoold.intake import proposals
from spoold.model.task import Attempt, Proposal, Spec, Task
from spoold.scheduler.core import Scheduler
from spoold.store import migrations

_tokens = count()


def open_state(root):
    where = paths.find(root=str(root))
    for path in where.modes:
        os.makedirs(path, exist_ok=True)
    return migrations.open_to_write(where)


def open_scheduler(root, **options):
    """With the config that lies under `root`, and with no syncs."""
    db = open_state(root)
    db.run("PRAGMA synchronous = OFF")
    return Scheduler(db, reader.read(paths.find(root=str(root))), **options)


def complete(coroutine):
    try:
        while True:
            next(coroutine)
    except StopIteration as done:
        return done.value


def proposal(now, source=b":", name="job.sh", queue="default", user=0, **options):
    kind = "batch" if name.endswith(".tasks") else "script"
    bare = Proposal(Task(0, kind, name, queue, user, user, now), Spec(options, name), source)
    return complete(proposals.examine(bare, file.Queue(queue, "/spool"), lambda *_: None))


def start(scheduler, task, weight, now):
    token, slot = f"token-{next(_tokens)}", scheduler.ledger.occupancy().free_slot(task.queue)
    attempt = Attempt(task.id, task.attempts + 1, token, "local", "", slot, weight, now)
    scheduler.ledger.start(task, attempt)
    return token
