"""Hooks: commands that the daemon runs for itself, such as `on_failure` and sendmail.

A hook is a task in a hidden queue, so it outlives the daemon and obeys a timeout as any task does.
"""

from collections.abc import Callable

from spoold.model.task import HOOK_QUEUE, Body, Event, State, Task
from spoold.scheduler.ledger import Ledger
from spoold.store import tasks
from spoold.system.disk import remove_tree

TIMEOUT = 60.0


class Hooks:
    """Queues hooks, and removes them when they have ended."""

    def __init__(self, ledger: Ledger) -> None:
        # Each gets a hook that has ended for good, within the transaction that removes it.
        self.listeners: list[Callable[[Task], None]] = []
        self._ledger = ledger
        self._db = ledger.db
        ledger.observe(self._observe_end, "ended")

    def add(self, name: str, uid: int, body: Body, now: float) -> Task:
        """Queue a hook, within a transaction. Its spec gives its command and output directory."""
        spec = body.spec._replace(options={"timeout": TIMEOUT, **body.spec.options})
        if spec.output:
            remove_tree(spec.output)
        task = Task(tasks.next_hook_id(self._db), "hook", name, HOOK_QUEUE, uid, uid, now)
        return self._ledger.add(task, body._replace(spec=spec))

    def _observe_end(self, event: Event) -> None:
        """Remove a hook that has ended. Run one again that was cut off before it could finish."""
        task = event.task
        if task.kind != "hook":
            return
        if task.state == State.INTERRUPTED:
            self._ledger.reopen(task)
            return
        for listener in self.listeners:
            listener(task)
        tasks.remove(self._db, task.id)
