"""Which properties of a service an attempt runs under: those that the config gives it just now."""

from spoold.backends.local import systemd
from spoold.config.file import Config, Queue
from spoold.errors import Refusal
from spoold.model.task import Spec, Task
from spoold.store import tasks
from spoold.store.database import Database


def properties(db: Database, config: Config, task: Task, spec: Spec, queue: Queue) -> list[str]:
    """Return the list of the task's queue, and then of its job. Raise a Refusal if in doubt.

    A job's list is only for what the calendar has made of its command, since anyone can give a
    task that name.
    """
    run, users = task, {0, queue.uid}
    if task.batch and spec.path and not spec.context:
        run = tasks.get(db, task.batch) or task
        spec = tasks.spec(db, run)
    if run.kind in ("command", "batch") and not (spec.is_submitted or spec.context):
        job = config.jobs.get(run.name)
        if job and job.command and job.queue == queue.name:
            queue = config.queue_of(job)
            users = {queue.uid}
        elif spec.is_confined or (job and job.systemd):
            raise Refusal(f'job "{run.name}" is confined, and has left its queue or the config')
    if queue.systemd and (queue.fault or task.uid not in users):
        raise Refusal('"systemd" is now set for another user than this task has')
    systemd.require({}, queue.systemd)
    return queue.systemd
