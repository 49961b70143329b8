"""Entering a checked proposal as a task: its options, its dependencies and its unique key."""

import hashlib
import json
import os
from collections.abc import Sequence

from spoold.model.options import Options, Settings
from spoold.model.task import Body, Event, Proposal, Skip, Spec, Task
from spoold.reporting import text
from spoold.scheduler.holds import Holds
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import after
from spoold.store import batches, dependencies, tasks
from spoold.store.batches import Progress
from spoold.store.database import Database

# In a unique key, between a name and what tells this task from others of that name.
_SEPARATOR = "\x1f"


def accept(
    ledger: Ledger, holds: Holds, proposal: Proposal, needs: Sequence[int], skip: Skip | None
) -> Task:
    """Store a task. It is skipped at once if `skip` says so, or if its key is taken."""
    task, spec, source, total, stdin = proposal
    db, now, body = ledger.db, task.accepted_at, Body(spec, source, stdin)
    if spec.options:
        options = Options(**spec.options)
        key = unique_key(task, body)
        if other := duplicate_of(db, task, key):
            skip = skip or Skip("unique", f"{other.label} has the same unique key")
        task = with_options(task, spec.options)._replace(
            not_before=options.not_before(now) if options.delay or options.at else None,
            unique_key=None if skip else key,
        )
    task = ledger.add(task._replace(hold=after.CAUSE) if needs else task, body)
    if total:
        batches.add(db, Progress(task.id, total, spec.options.get("keep_going", False)))
    dependencies.add(db, task.id, needs)
    ledger.announce(Event("accepted", task, detail=text.count(total, "task") if total else None))
    if skip:
        ledger.skip(task, skip, now)
    else:
        holds.review(task, now)
    return task


def with_options(task: Task, settings: Settings) -> Task:
    """Copy into a task's row those options that the scheduler's indexes need."""
    return task._replace(
        priority=settings.get("priority", Options.priority),
        weight=settings.get("weight", Options.weight),
        locks="\n".join(sorted({*settings.get("lock", ())})) or None,
    )


def unique_key(task: Task, body: Body) -> str | None:
    """Return the key that `unique` gives a task.

    For `unique=true` it is the task's name. A name that nobody chose says too little (all `sh -c`
    commands are "sh"), so there the key also has a digest of what is run.
    """
    unique = body.spec.options.get("unique")
    if unique is not True:
        return unique or None
    if (work := _work(task.name, body.spec, body.source)) is None:
        return task.name
    work += json.dumps([body.spec.options.get(name) for name in ("env", "cwd")]).encode()
    return f"{task.name}{_SEPARATOR}{hashlib.sha256(work + body.stdin).hexdigest()[:32]}"


def duplicate_of(db: Database, task: Task, key: str | None) -> Task | None:
    """Return an unfinished task with the same key, where a bare name matches any digest.

    Keys are each user's own, or one user could have another's tasks skipped.
    """
    if key is None:
        return None
    name, _, digest = key.partition(_SEPARATOR)
    others = (key, key) if digest else (f"{name}{_SEPARATOR}", f"{name}{_SEPARATOR}~")
    return tasks.with_key(db, task, name, name) or tasks.with_key(db, task, *others)


def _work(name: str, spec: Spec, source: bytes) -> bytes | None:
    """Return what a task runs, if its name is only the default for that."""
    if spec.argv and name == os.path.basename(program := spec.argv[0]):
        cwd = spec.context.cwd if spec.context else ""
        if "/" in program:
            program = os.path.normpath(os.path.join(cwd, program))
        words = [program, *spec.argv[1:]]
        return json.dumps(words if all(map(os.path.isabs, words)) else [cwd, *words]).encode()
    if spec.path and name == os.path.basename(spec.path):
        return os.fsencode(spec.path)
    return source if name == "stdin" else None
