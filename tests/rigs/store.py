"""A real state database, without a daemon round it."""

import os
from itertools import count

from spoold.config import file, paths
from spoold.intake import proposals
from spoold.model.task import Attempt, Spec, Task
from spoold.store import migrations
from spoold.store.ledger import Proposal

_tokens = count()


def open_state(root):
    where = paths.find(root=str(root))
    for path in where.modes:
        os.makedirs(path, exist_ok=True)
    return migrations.open_to_write(where)


def proposal(now, source=b":", name="job.sh", **options):
    kind = "batch" if name.endswith(".tasks") else "script"
    bare = Proposal(Task(0, kind, name, "default", 0, 0, now), Spec(options, name), source)
    examining = proposals.examine(bare, file.Queue("default", "/spool"), lambda *_: None)
    try:
        while True:
            next(examining)
    except StopIteration as done:
        return done.value


def start(ledger, task, weight, now):
    token, slot = f"token-{next(_tokens)}", ledger.free_slot(task.queue)
    ledger.start(task, Attempt(task.id, task.attempts + 1, token, "local", "", slot, weight, now))
    return token
