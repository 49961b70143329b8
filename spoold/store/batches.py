"""Moving batches on. Each step is bounded, so a million tasks hold up nothing else."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from spoold.model import batch as model
from spoold.model import options
from spoold.model.launch import Result
from spoold.model.task import Spec, State, Task
from spoold.store import tasks
from spoold.store.database import Database
from spoold.store.tasks import Event, Tasks

PIECE = 500
_MOST_ANNOUNCED = 10_000  # the tasks of a larger batch are not each logged as accepted
_CULPRITS = 3


class Progress(NamedTuple):
    id: int
    total: int
    keep_going: bool
    loaded: int = 0
    ended: int = 0
    succeeded: int = 0
    reopening: bool = False
    fate: str | None = None
    why: str | None = None
    concluded: bool = False


def progress(db: Database, batch_id: int) -> Progress:
    return Progress._make(db.rows("SELECT * FROM batches WHERE id = ?", batch_id)[0])


def is_settled(db: Database, batch_id: int) -> bool:
    """Whether no piece is left of loading it, reopening it, or ending what is queued of it."""
    return not db.value(
        """SELECT loaded < total OR reopening OR (fate NOT NULL AND EXISTS (
               SELECT 1 FROM tasks INDEXED BY unfinished
               WHERE batch = batches.id AND ended_at IS NULL AND state = 'queued'))
           FROM batches WHERE id = ?""",
        batch_id,
    )


def size(db: Database, task: Task) -> int:
    """How many of the ids that follow it are its tasks'."""
    return progress(db, task.id).total if task.kind == "batch" else 0


def current_stage(db: Database, batch_id: int) -> int | None:
    stage: int | None = db.value(
        "SELECT min(stage) FROM tasks INDEXED BY unfinished WHERE batch = ? AND ended_at IS NULL",
        batch_id,
    )
    return stage


def unsuccessful(db: Database, batch_id: int, limit: int) -> list[Task]:
    return tasks.select(
        db,
        "tasks INDEXED BY unsuccessful WHERE batch = ? AND reason IS NOT NULL"
        " ORDER BY stage, id LIMIT ?",
        *(batch_id, limit),
    )


class Batches:
    def __init__(self, rows: Tasks, ended: Callable[[Task, float], None]) -> None:
        self._rows = rows
        self._db = rows.db
        self._ended = ended
        self._readers: dict[int, Iterator[model.Member]] = {}
        unfinished = self._db.rows(
            "SELECT id, fate FROM batches INDEXED BY open WHERE NOT concluded"
        )
        self.restless = {batch_id for batch_id, _ in unfinished}  # these may have a step to take
        self.doomed = {batch_id for batch_id, fate in unfinished if fate}

    def add(self, batch: Task, total: int, keep_going: bool) -> None:
        self._db.insert("batches", Progress(batch.id, total, keep_going))
        self._db.run("UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'tasks'", total)
        self.stir(batch.id)

    def stir(self, batch_id: int) -> None:
        self.restless.add(batch_id)

    def doom(self, batch: Task, fate: State, why: str) -> None:
        self._rows.hold(batch, None)
        self._db.run(
            "UPDATE batches SET fate = ?, why = ? WHERE id = ? AND fate IS NULL",
            *(fate, why, batch.id),
        )
        if batch.id not in self.doomed:
            self.doomed.add(batch.id)
            self._db.on_rollback(partial(self.doomed.discard, batch.id))
        self.stir(batch.id)

    def reopen(self, batch_id: int, whole: bool) -> None:
        self._db.run(
            "UPDATE batches SET reopening = ?, fate = NULL, why = NULL, concluded = 0 WHERE id = ?",
            *(whole, batch_id),
        )
        self.stir(batch_id)

    def would_run(self, batch_id: int, stage: int) -> bool:
        keep_going = progress(self._db, batch_id).keep_going
        return model.stage_may_run(stage, self._first_bad_stage(batch_id), keep_going)

    def advance(self, now: float) -> None:
        for batch_id in list(self.restless):
            self.restless.remove(batch_id)
            self._db.on_rollback(partial(self.stir, batch_id))
            batch = tasks.get(self._db, batch_id)
            if batch and batch.kind == "batch" and not batch.ended_at and self._step(batch, now):
                self.stir(batch_id)

    def _step(self, batch: Task, now: float) -> bool:
        """Whether another step may follow at once."""
        state = progress(self._db, batch.id)
        if state.loaded < state.total:
            self._load(batch, state)
            return True
        if state.reopening:
            self._queue_again(batch)
            return True
        if state.ended == state.total:
            self._conclude(batch, state, now)
            return False
        if state.fate:
            doomed = tasks.select(
                self._db,
                "tasks INDEXED BY unfinished WHERE batch = ? AND ended_at IS NULL"
                " AND state = 'queued' LIMIT ?",
                *(batch.id, PIECE),
            )
            return self._end_all(doomed, (State(state.fate), state.why), now)
        return not batch.hold and self._open_stage(batch, state, now)

    def _load(self, batch: Task, state: Progress) -> None:
        flags = tasks.spec(self._db, batch).flags or {}
        if batch.id not in self._readers:
            members = model.members(batch.name, tasks.source(self._db, batch.id))
            self._readers[batch.id] = islice(members, state.loaded, None)
        self._db.on_rollback(partial(self._readers.pop, batch.id, None))
        loaded = state.loaded
        for member in islice(self._readers[batch.id], PIECE):
            loaded += 1
            own = options.merge(model.member_header(member), flags) if member.file else {}
            waits = member.stage > 1 or batch.hold or state.fate
            task = Task(
                id=batch.id + loaded,
                kind="script" if member.file else "line",
                name=member.name,
                queue=batch.queue,
                uid=batch.uid,
                submitter=batch.submitter,
                accepted_at=batch.accepted_at,
                batch=batch.id,
                stage=member.stage,
                priority=own.get("priority", batch.priority),
                weight=own.get("weight", batch.weight),
                hold="stage" if waits else None,
            )
            self._rows.add(task, Spec(own, member.file), member.source)
            if state.total <= _MOST_ANNOUNCED:
                self._rows.tell(Event("accepted", task))
        self._db.run("UPDATE batches SET loaded = ? WHERE id = ?", loaded, batch.id)
        if loaded == state.total:
            del self._readers[batch.id]

    def _queue_again(self, batch: Task) -> None:
        piece = unsuccessful(self._db, batch.id, PIECE)
        for task in piece:
            self._rows.queue_again(task._replace(hold="stage", retries_used=0))
        if len(piece) < PIECE:
            self._db.run("UPDATE batches SET reopening = 0 WHERE id = ?", batch.id)

    def _open_stage(self, batch: Task, state: Progress, now: float) -> bool:
        stage = current_stage(self._db, batch.id)
        waiting = tasks.select(
            self._db,
            "tasks INDEXED BY staged WHERE batch = ? AND stage = ? AND hold = 'stage' LIMIT ?",
            *(batch.id, stage, PIECE),
        )
        if not stage or not waiting:
            return False
        bad_stage = self._first_bad_stage(batch.id)
        if not model.stage_may_run(stage, bad_stage, state.keep_going):
            return self._end_all(waiting, (State.SKIPPED, model.skipped_because(bad_stage)), now)
        for task in waiting:
            self._rows.hold(task, None)
        return len(waiting) == PIECE

    def _first_bad_stage(self, batch_id: int) -> int | None:
        return next((task.stage for task in unsuccessful(self._db, batch_id, 1)), None)

    def _end_all(self, piece: list[Task], verdict: tuple[State, str | None], now: float) -> bool:
        for task in piece:
            self._ended(self._rows.end(task, verdict, now), now)
        return bool(piece)

    def _conclude(self, batch: Task, state: Progress, now: float) -> None:
        first = unsuccessful(self._db, batch.id, _CULPRITS)
        culprits = [model.culprit(task.name, task.state, task.reason) for task in first]
        verdict = model.verdict(state.total, state.total - state.succeeded, culprits)
        if state.fate and verdict[0] != State.SUCCEEDED:
            verdict = State(state.fate), state.why
        self._db.run("UPDATE batches SET concluded = 1 WHERE id = ?", batch.id)
        self._db.on_commit(partial(self.doomed.discard, batch.id))
        duration = batch.started_at and max(now - batch.started_at, 0)
        self._ended(self._rows.end(batch, verdict, now, Result("exit", duration=duration)), now)
