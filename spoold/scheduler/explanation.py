"""What `spoold show` says of a queued task: why it waits, and where it stands in line."""

from collections.abc import Sequence

from spoold.model.schedule import Wait, weight_in
from spoold.model.task import Task
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.scheduler.gates import Lane
from spoold.scheduler.reasons import lock, stage
from spoold.store import locks, tasks


def explain(
    scheduler: Scheduler, task: Task, is_live: bool = True, troubles: Sequence[str] = ()
) -> Wait:
    """Say what a queued task waits for. `is_live` tells whether a daemon runs."""
    now = scheduler.now()
    if not is_live and not task.hold:
        return Wait("daemon", "the daemon is not running")
    if task.batch and task.hold == stage.CAUSE and (batch := scheduler.task(task.batch)).hold:
        wait = explain(scheduler, batch, is_live, troubles)
        return wait._replace(why=f"{batch.label} waits: {wait.why}")
    if isinstance(held := scheduler.holds.check(task, now), Wait):
        return held
    lane = Lane.ORDINARY if task.weight else Lane.WEIGHTLESS
    if closed := scheduler.gates.check(task.queue, now, lane):
        return closed
    slots = scheduler.queues.slots(task.queue)
    free = max(slots - scheduler.ledger.occupancy().taken[task.queue], 0)
    if free < (needed := weight_in(slots, task.weight)):
        supply = f'queue "{task.queue}" has {free} of {slots} free'
        return Wait("slots", f"it needs {text.count(needed, 'slot')}, and {supply}")
    if troubles:
        return Wait("trouble", f"the daemon is in trouble: {troubles[0]}")
    return Wait("slots", "a task ahead of it needs more slots than are free")


def place_in_line(scheduler: Scheduler, task: Task) -> int | None:
    """Return a task's place, from 1, among those that wait for its lock or for a slot.

    Submitters are taken to alternate, as they do while their tasks last equally long.
    """
    db, queue = scheduler.db, task.queue
    if task.hold == lock.CAUSE:
        return 1 + max(locks.count_ahead(db, each, locks.entry(task)) for each in locks.of(task))
    if not task.is_ready or task.kind == "batch" or not task.weight:
        return None
    higher, earlier = tasks.count_ready(db, queue, task.submitter, task.priority, before=task.id)
    place = 1 + higher + earlier
    for other in {submitter for _, submitter in scheduler.ledger.lines()[queue]} - {task.submitter}:
        higher, equal = tasks.count_ready(db, queue, other, task.priority, before=1 << 62)
        place += higher + min(equal, earlier)
    return place
