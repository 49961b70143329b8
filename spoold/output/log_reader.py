"""One connection's place in the output of its tasks, and the making of the next page from it."""

import time
from collections.abc import Callable, Generator, Iterator

from spoold.config.paths import Paths
from spoold.model.output import Cursor
from spoold.model.task import State, Task
from spoold.output import reader
from spoold.protocol.output import Chunk, LogPage, Loss, OpenLog, Position
from spoold.store import batches, outputs, tasks
from spoold.store.database import Database
from spoold.store.history import History
from spoold.system.loop import Flag

_PAGE_BYTES = 256 << 10
_PAGE_SECONDS = 0.01
_OVER_LIMIT = "it was more than max_output or max_output_total allows"

# Reading goes in short steps. One that yields True has found nothing to do until there is news.
_Steps = Generator[bool | None, None, bool]


class LogReader:
    """Reads tasks one after another or, if they are followed at once, as each has news.

    It holds a position in each task that it has begun and not finished, and the page that it is
    filling. Each page carries the positions that have moved, so that after a restart the command
    can open a new reader at the same byte. The API calls `next_page`, and `Followers` `notify`.
    """

    def __init__(self, db: Database, paths: Paths, request: OpenLog) -> None:
        self.request = request
        self.wake_up = Flag()
        self.current: Position | None = None  # in the attempt that was read last
        # `Followers` sets these. One precedes the reading of a running attempt, and the other
        # follows the reading of one that has ended.
        self.watch: Callable[[Position], None] = lambda _: None
        self.unwatch: Callable[[Position], None] = lambda _: None
        self._db = db
        self._paths = paths
        self._positions = {each.task: each for each in request.positions}
        self._finished = set(request.finished)
        self._unended: set[int] = set()  # of the ids that were asked for
        self._news: dict[int, None] = {}  # the tasks to look at again, in order
        self._page = LogPage([], [], [], [], False)
        self._moved: set[int] = set()  # the tasks whose position has changed within this page
        self._length = 0  # of this page's chunks
        self._steps = self._read_all()

    def notify(self, task: int) -> None:
        """Note that a task may have printed, or changed its state."""
        if self.request.at_once:
            self._news[task] = None
        self.wake_up.set()

    def next_page(self) -> tuple[LogPage, bool]:
        """Return what can be read in a moment, and whether more must wait for `wake_up`."""
        deadline = time.monotonic() + _PAGE_SECONDS
        is_last = False
        for is_idle in self._steps:
            if is_idle or self._length >= _PAGE_BYTES or time.monotonic() > deadline:
                break
        else:
            is_idle, is_last = False, True
        positions = [self._positions[task] for task in self._moved if task in self._positions]
        page = self._page._replace(positions=positions, is_last=is_last)
        self._page = LogPage([], [], [], [], False)
        self._moved.clear()
        self._length = 0
        return page, bool(is_idle)

    def _read_all(self) -> Iterator[bool | None]:
        at_once = self.request.at_once
        for asked in self.request.ids:
            task = tasks.get(self._db, asked)
            members = batches.size(self._db, task) if task else 0
            for each in range(asked + 1, asked + 1 + members) or [asked]:
                while not (yield from self._catch_up(each, asked)) and not at_once:
                    yield from self._await_news()
                yield None
            if at_once and task and not task.ended_at:
                self._unended.add(asked)
                self._news[asked] = None
        while self._unended or self._news:
            news, self._news = self._news, {}
            for each in news:
                if each in self._unended and self._has_ended(each):
                    self._unended.remove(each)
                yield from self._catch_up(each, each)
                yield None
            if self._unended and not self._news:
                self.wake_up.clear()
                yield from self._await_news()

    def _await_news(self) -> Iterator[bool]:
        while not self.wake_up():
            yield True

    def _has_ended(self, task_id: int) -> bool:
        task = tasks.get(self._db, task_id)
        return not task or bool(task.ended_at)

    def _catch_up(self, task_id: int, asked: int) -> _Steps:
        """Read what a task has printed, and tell whether that is all. `asked` may be its batch."""
        follow = self.request.follow
        while task_id not in self._finished:
            self.wake_up.clear()
            task = tasks.get(self._db, task_id)
            if not task and (asked == task_id or task_id in self._positions):
                self._lose(f"task {task_id} was pruned while its output was read.")
            if not task or task.kind == "batch" or not task.attempts:
                # A batch's tasks are stored a piece at a time, so this one may be yet to come.
                return not follow or self._has_ended(task_id if task else asked)
            position = self._positions.get(task_id) or (yield from self._begin(task))
            is_running = task.state == State.RUNNING and task.attempts == position.attempt
            # `task` was loaded before the output is read, so if it had ended, this is all.
            if position.attempt <= task.attempts:
                yield from self._read_attempt(task, position, is_running)
            next_attempt = Position(task_id, position.attempt + 1, Cursor())
            if follow and task.attempts > position.attempt:
                self._move(next_attempt)
                continue
            if follow and not task.ended_at:
                if not is_running and task.attempts == position.attempt:  # it awaits a retry
                    self._move(next_attempt)
                return False
            self._finished.add(task_id)
            self._page.finished.append(task_id)
            del self._positions[task_id]
        return True

    def _begin(self, task: Task) -> Generator[bool | None, None, Position]:
        """Find where to start. One who follows gets all of what began after they did."""
        attempt = self.request.attempt or task.attempts
        cursor = Cursor()
        is_new = False
        if self.request.follow and not self.request.attempt:
            since = self.request.since
            history = History(self._db, 0).attempts(task)
            first = next((a for a in history if (a.ended_at or since) >= since), history[-1])
            attempt, is_new = first.number, first.started_at >= since
        if self.request.lines is not None and not is_new:
            directory = self._paths.output_of_attempt(task.id, attempt)
            cursor = yield from reader.last_lines(directory, self.request.lines)
        return self._move(Position(task.id, attempt, cursor))

    def _move(self, position: Position) -> Position:
        self.current = self._positions[position.task] = position
        self._moved.add(position.task)
        return position

    def _read_attempt(
        self, task: Task, position: Position, is_running: bool
    ) -> Iterator[bool | None]:
        self.current = position
        if is_running:
            self.watch(position)
        directory = self._paths.output_of_attempt(task.id, position.attempt)
        timed = self.request.timestamps
        for span in reader.read(directory, position.cursor, is_growing=is_running, timed=timed):
            chunk = Chunk(task.id, task.name, span.stream + 1, span.time, span.data)
            self._page.chunks.append(chunk)
            self._length += len(chunk.data)
            self._move(position._replace(cursor=span.after))
            if span.is_gap:
                fate = outputs.fate(self._db, task.id, position.attempt)
                cause = fate.lost or fate.shortened or _OVER_LIMIT
                message = f"part of the output of {task.label} is left out: {cause}."
                self._page.losses.append(Loss(message, chunk.stream))
            yield None
        if not is_running:
            self.unwatch(position)
            self._report_fate(task, position)

    def _report_fate(self, task: Task, position: Position) -> None:
        lost, _, removed_by = outputs.fate(self._db, task.id, position.attempt)
        if removed_by == "prune":
            self._lose(f"the output of {task.label} was removed by pruning.")
        elif removed_by:
            self._lose(f"the output of {task.label} was removed to stay within {removed_by}.")
        elif lost:
            self._lose(f"some of the output of {task.label} could not be kept: {lost}.")

    def _lose(self, message: str) -> None:
        self._page.losses.append(Loss(message, None))
