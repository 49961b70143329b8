"""Hooks: commands that the daemon runs for itself, such as `on_failure` and sendmail.

A hook is a task in a hidden queue, so it outlives the daemon and obeys a timeout as any task does.
"""

from spoold.model.task import HOOK_QUEUE, Body, Spec, Task
from spoold.scheduler.core import Scheduler
from spoold.store import tasks
from spoold.system.disk import remove_tree

TIMEOUT = 60.0


def add(
    scheduler: Scheduler,
    name: str,
    uid: int,
    argv: list[str],
    stdin: bytes,
    output: str,
    variables: dict[str, str] | None = None,
) -> Task:
    """Queue a hook, within a transaction. Its output replaces the directory `output`."""
    remove_tree(output)
    spec = Spec({"timeout": TIMEOUT}, argv=argv, variables=variables, output=output)
    hook_id = tasks.next_hook_id(scheduler.db)
    task = Task(hook_id, "hook", name, HOOK_QUEUE, uid, uid, scheduler.now())
    return scheduler.ledger.add(task, Body(spec, stdin=stdin))
