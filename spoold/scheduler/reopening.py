"""`spoold retry`: queueing a task that has ended, and the work that its failure had stopped."""

from collections.abc import Callable

from spoold.errors import Refusal
from spoold.model.task import CHANGES, Event, State, Task
from spoold.scheduler import acceptance
from spoold.scheduler.batches import Batches
from spoold.scheduler.holds import Holds
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import after, stage
from spoold.store import batches, dependencies, tasks
from spoold.store.batches import Reopening

_AFRESH = "Drop or submit it again."


class Reopener:
    """Queues a task again that has ended, with all that was skipped because of it."""

    def __init__(
        self, ledger: Ledger, holds: Holds, all_batches: Batches, clock: Callable[[], float]
    ) -> None:
        self._ledger = ledger
        self._holds = holds
        self._batches = all_batches
        self._clock = clock
        self._db = ledger.db
        ledger.observe(self._resume_dependents, "reopened")

    def retry(self, task: Task) -> None:
        """Queue a task or a batch again, or raise a Refusal and change nothing."""
        top = self._ledger.task(task.batch) if task.batch else task
        if objection := self._objection(task, top):
            raise Refusal(objection)
        if top.ended_at:
            self._reopen(top, Reopening.SKIPPED if task.batch else Reopening.UNSUCCESSFUL)
        elif not batches.progress(self._db, top.id).reopening:
            batches.update(self._db, top.id, reopening=Reopening.SKIPPED)
        if task.batch:
            self._ledger.reopen(task._replace(hold=stage.CAUSE))

    def _resume_dependents(self, event: Event) -> None:
        """Resume what was skipped for the lack of a task that is now queued again."""
        for task in dependencies.dependents(self._db, event.task.id):
            if task.skipped_for == "after" and not self._objection(task, task):
                self._reopen(task, Reopening.SKIPPED)

    def _reopen(self, top: Task, members: Reopening) -> None:
        if top.kind == "batch":
            batches.update(
                self._db, top.id, reopening=members, final_state=None, why=None, concluded=False
            )
        # One that never ran keeps the time that it was to wait for.
        not_before = top.not_before if top.skipped_for == "after" else None
        top = top._replace(hold=after.CAUSE, not_before=not_before, unique_key=self._key(top))
        self._holds.review(self._ledger.reopen(top), self._clock())

    def _key(self, task: Task) -> str | None:
        return acceptance.unique_key(task, tasks.body(self._db, task))

    def _objection(self, task: Task, top: Task) -> str | None:
        """Say why a task cannot be queued again. `top` is its batch, or else the task itself."""
        if not task.ended_at:
            return f"{task.label} is still {task.state}."
        if task.kind == "borrowed":
            return f"{task.label} was part of a fan-out. Run that again."
        if State.QUEUED not in CHANGES[State(task.state)]:
            return f"{task.label} ended as {task.state}. {_AFRESH}"
        if top.kind == "batch" and not tasks.get(self._db, top.id + 1):
            return f"{top.label} is being pruned. {_AFRESH}"
        if top.id in self._ledger.aborting():
            return f"{top.label} is being {batches.progress(self._db, top.id).final_state}."
        if task.stage and self._batches.why_skipped(top.id, task.stage):
            return f"an earlier stage did not succeed. Retry {top.label}."
        return self._obstacle(top) if top.ended_at else None

    def _obstacle(self, top: Task) -> str | None:
        """Name the other task that keeps this one from being queued again."""
        if gone := dependencies.pruned(self._db, top.id):
            why = f"task {gone}, which did not succeed and has been pruned"
            return f"{top.label} is to run after {why}. {_AFRESH}"
        for unmet in dependencies.unmet(self._db, top.id, 1):
            if unmet.ended_at:
                why = f"{unmet.label}, which ended as {unmet.state}"
                return f"{top.label} is to run after {why}. Retry that."
        if other := acceptance.duplicate_of(self._db, top, self._key(top)):
            return f"{top.label} has the same unique key as {other.label}."
        return None
