"""Hooks: commands that the daemon runs for itself, such as `on_failure`.

A hook is a task in a hidden queue, so it outlives the daemon and obeys a timeout as any task does.
"""

import os
from functools import partial

from spoold import journal
from spoold.model.task import HOOK_QUEUE, Body, Event, State, Task
from spoold.scheduler.ledger import Ledger
from spoold.store import tasks


class Hooks:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._db = ledger.db

    def add(self, name: str, uid: int, body: Body, now: float) -> Task:
        """Queue a hook, within a transaction. Its spec gives its command and output directory."""
        task = Task(tasks.next_hook_id(self._db), "hook", name, HOOK_QUEUE, uid, uid, now)
        return self._ledger.add(task, body)

    def observe(self, event: Event) -> None:
        """Remove a hook that has ended. One that was cut off may not have got its message out."""
        task = event.task
        if task.kind != "hook" or event.what != "ended":
            return
        if task.state == State.INTERRUPTED:
            self._ledger.reopen(task)
            return
        if task.reason:
            self._db.on_commit(partial(_complain, task, tasks.spec(self._db, task).output or ""))
        tasks.remove(self._db, task.id)


def _complain(hook: Task, output: str) -> None:
    where = f". Its output is in {output}" if os.path.exists(output) else ""
    journal.error(f"{hook.name} failed: {hook.reason}{where}")
