"""Moving batches on. Each step is bounded, so a million tasks hold up nothing else."""

from collections.abc import Iterator
from itertools import islice

from spoold.model import batch as model
from spoold.model import options
from spoold.model.launch import Result
from spoold.model.task import Body, Event, SkipCause, Spec, State, Task
from spoold.scheduler import reasons
from spoold.scheduler.acceptance import with_options
from spoold.scheduler.holds import Holds
from spoold.scheduler.ledger import Ledger
from spoold.scheduler.reasons import stage as stages
from spoold.store import batches, tasks
from spoold.store.batches import Progress, Reopening

_MOST_ANNOUNCED = 10_000  # the tasks of a larger batch are not each logged as accepted
_CULPRITS = 3


class Batches:
    """Loads a batch's tasks, releases its stages in turn, and ends it with its last task.

    A batch's progress is all in the database, so a crash may fall between any two steps. Only the
    place in each source that is being loaded is kept here. The scheduler calls `advance` each turn.
    """

    def __init__(self, ledger: Ledger, holds: Holds) -> None:
        self._ledger = ledger
        self._holds = holds
        self._db = ledger.db
        self._readers = self._db.cached(dict[int, Iterator[model.Member]])

    def is_settled(self, batch_id: int) -> bool:
        """Tell whether nothing is left to do of loading a batch, reopening it or aborting it."""
        if not tasks.get(self._db, batch_id):
            return True
        state = batches.progress(self._db, batch_id)
        is_aborting = state.final_state and batches.queued(self._db, batch_id, 1)
        return not (state.loaded < state.total or state.reopening or is_aborting)

    def why_skipped(self, batch_id: int, stage: int) -> str | None:
        """Return why a stage must not run, given how the earlier ones have gone."""
        first_bad = next((t.stage for t in batches.unsuccessful(self._db, batch_id, 1)), None)
        return model.why_skipped(stage, first_bad, batches.progress(self._db, batch_id).keep_going)

    def advance(self, now: float) -> None:
        """Take one step with each batch that may have one to take."""
        dirty = self._ledger.dirty_batches()
        for batch_id in list(dirty):
            dirty.remove(batch_id)
            batch = tasks.get(self._db, batch_id)
            if batch and not batch.ended_at and self._step(batch, now):
                dirty.add(batch_id)

    def _step(self, batch: Task, now: float) -> bool:
        """Do the next piece of work, and tell whether another may follow at once."""
        state = batches.progress(self._db, batch.id)
        if state.loaded < state.total:
            self._load(batch, state, now)
            return True
        if state.reopening:
            self._queue_again(batch, state)
            return True
        if state.ended == state.total:
            self._conclude(batch, state, now)
            return False
        if state.final_state:
            piece = batches.queued(self._db, batch.id, reasons.PIECE)
            return self._end_all(piece, State(state.final_state), state.why, state.skipped_for, now)
        return not batch.hold and self._open_stage(batch, now)

    def _load(self, batch: Task, state: Progress, now: float) -> None:
        spec, readers = tasks.spec(self._db, batch), self._readers()
        if batch.id not in readers:
            members = model.members(batch.name, tasks.source(self._db, batch.id))
            readers[batch.id] = islice(members, state.loaded, None)
        common = Task(
            *(0, "line", "", batch.queue, batch.uid, batch.submitter, batch.accepted_at),
            batch=batch.id,
            priority=batch.priority,
            weight=batch.weight,
            locks=batch.locks,
        )
        loaded = state.loaded
        for member in islice(readers[batch.id], reasons.PIECE):
            loaded += 1
            waits = member.stage > 1 or batch.hold or state.final_state
            task = common._replace(
                id=batch.id + loaded,
                kind="script" if member.file else "line",
                name=member.name,
                stage=member.stage,
                hold=stages.CAUSE if waits else None,
            )
            own: options.Settings = {}
            if member.file:
                own = options.merge(model.member_header(member), spec.flags or {})
            if own:
                task = with_options(task, options.merge(spec.options, own))
            own_spec = Spec(own, member.file, real_path=member.real_path)
            self._ledger.add(task, Body(own_spec, member.source))
            if state.total <= _MOST_ANNOUNCED:
                self._ledger.announce(Event("accepted", task))
            if not waits:
                self._holds.review(task, now)
        batches.update(self._db, batch.id, loaded=loaded)
        if loaded == state.total:
            del readers[batch.id]

    def _queue_again(self, batch: Task, state: Progress) -> None:
        only = State.SKIPPED if state.reopening == Reopening.SKIPPED else None
        piece = batches.unsuccessful(self._db, batch.id, reasons.PIECE, only)
        for task in piece:
            self._ledger.reopen(task._replace(hold=stages.CAUSE))
        if len(piece) < reasons.PIECE:
            batches.update(self._db, batch.id, reopening=Reopening.NONE)

    def _open_stage(self, batch: Task, now: float) -> bool:
        stage = batches.current_stage(self._db, batch.id)
        if not stage or not (piece := batches.staged(self._db, batch.id, stage, reasons.PIECE)):
            return False
        if reason := self.why_skipped(batch.id, stage):
            return self._end_all(piece, State.SKIPPED, reason, "stage", now)
        for task in piece:
            self._holds.review(self._ledger.hold(task, None), now)
        return len(piece) == reasons.PIECE

    def _end_all(
        self,
        piece: list[Task],
        state: State,
        reason: str | None,
        cause: SkipCause | None,
        now: float,
    ) -> bool:
        for task in piece:
            self._ledger.end(task._replace(skipped_for=cause), state, reason, now)
        return bool(piece)

    def _conclude(self, batch: Task, state: Progress, now: float) -> None:
        first = batches.unsuccessful(self._db, batch.id, _CULPRITS)
        culprits = [model.culprit(task.name, task.state, task.reason) for task in first]
        verdict = model.verdict(state.total, state.total - state.succeeded, culprits)
        if state.final_state and verdict[0] != State.SUCCEEDED:
            verdict = State(state.final_state), state.why
            batch = batch._replace(skipped_for=state.skipped_for)
        batches.update(self._db, batch.id, concluded=True)
        duration = max(now - batch.started_at, 0) if batch.started_at else None
        self._ledger.end(batch, *verdict, now, Result("exit", duration=duration))
