"""Copying what tasks print to the daemon's log, for the queues and jobs that have `log_output`."""

import io
import json
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from spoold.config.file import Config
from spoold.config.paths import Paths
from spoold.model.output import Cursor
from spoold.model.task import Event, Task
from spoold.output.followers import Followers
from spoold.output.log_reader import LogReader
from spoold.output.stream import STREAMS
from spoold.protocol.output import OpenLog, Position
from spoold.reporting import journal
from spoold.store import attempts, tasks
from spoold.store.database import Database, Unavailable
from spoold.system.loop import Coroutine, Loop

# By default, journald drops what a service logs beyond 10,000 entries in 30 seconds.
_PERIOD = 30.0
_OWN_BYTES, _SHARED_BYTES = 64 << 10, 512 << 10  # in each period
_LINE_COST = 100  # the bytes that a line counts for, beside its own
_LONGEST_LINE = 8 << 10  # a longer one is split


@dataclass
class _Allowance:
    """So many bytes in each period."""

    size: int
    left: int = 0
    renewal: float = 0.0

    def take(self, cost: int) -> bool:
        if time.monotonic() >= self.renewal:
            self.left, self.renewal = self.size, time.monotonic() + _PERIOD
        self.left -= cost
        return self.left >= 0


@dataclass
class _Copy:
    """The copying of one attempt. It has no reader while it is cut short."""

    task: Task
    reader: LogReader | None = None
    allowance: _Allowance = field(default_factory=lambda: _Allowance(_OWN_BYTES))
    unfinished: dict[int, bytes] = field(default_factory=dict)  # the last line of each stream
    cleanup: ExitStack = field(default_factory=ExitStack)


class OutputLog:
    """Follows running attempts as `spoold log -f` does, and logs their lines.

    It holds a copy for each attempt that is logged. Each has a small allowance of its own, so that
    a flood silences no other task, and then draws on one that all share. Past both it is not even
    read until the next period. The scheduler gives it events, and the service calls `close`.
    """

    def __init__(
        self,
        loop: Loop,
        db: Database,
        paths: Paths,
        followers: Followers,
        config: Callable[[], Config],
    ) -> None:
        self._loop = loop
        self._db = db
        self._paths = paths
        self._followers = followers
        self._config = config
        self._copies: dict[int, _Copy] = {}  # by task
        self._shared = _Allowance(_SHARED_BYTES)
        self._cursors_file = f"{paths.state}/logged.json"
        self._resume()

    def observe_start(self, event: Event) -> None:
        if self._is_logged(event.task):
            self._db.on_commit(partial(self._begin, event.task, Cursor()))

    def observe_end(self, event: Event) -> None:
        self._db.on_commit(partial(self._end, event.task.id))

    def close(self) -> None:
        """Note for the next daemon how far each attempt is logged."""
        cursors = []
        for copy in [*self._copies.values()]:
            self._end(copy.task.id)
            position = copy.reader.current if copy.reader else None
            cursors.append((copy.task.id, copy.task.attempts, position and position.cursor))
        if cursors:
            with suppress(OSError), open(self._cursors_file, "w", encoding="ascii") as file:
                json.dump(cursors, file)

    def _resume(self) -> None:
        """Go on where the last daemon left off. If it crashed, begin each running attempt anew."""
        cursors: dict[tuple[int, int], Cursor | None] = {}
        with suppress(OSError, ValueError), open(self._cursors_file, "rb") as file:
            os.unlink(self._cursors_file)
            for task_id, number, cursor in json.load(file):
                cursors[task_id, number] = Cursor(*cursor) if cursor else None
        for attempt in attempts.running(self._db):
            if (task := tasks.get(self._db, attempt.task)) and self._is_logged(task):
                self._begin(task, cursors.get((task.id, attempt.number), Cursor()))

    def _is_logged(self, task: Task) -> bool:
        if task.kind in ("borrowed", "batch", "hook"):  # their output is not ours, or no task's
            return False
        config = self._config()
        run = tasks.get(self._db, task.batch) if task.batch and config.jobs else task
        if run and (job := config.job_of(run)) and job.log_output is not None:
            return job.log_output
        return task.queue in config.queues and config.queues[task.queue].log_output

    def _begin(self, task: Task, cursor: Cursor | None) -> None:
        """Log from the cursor on. Without one, log only what is yet to be printed."""
        self._copies[task.id] = copy = _Copy(task)
        following = self._follow(copy, [Position(task.id, task.attempts, cursor)] if cursor else [])
        copy.cleanup.callback(self._loop.abandon, following)
        self._loop.begin(following)

    def _end(self, task_id: int) -> None:
        """Log the rest at once, so that it comes before the entry that tells of the end."""
        if not (copy := self._copies.pop(task_id, None)):
            return
        copy.cleanup.close()
        if copy.reader and (position := copy.reader.current):
            # One that follows would go on into the next attempt, which may have begun by now.
            request = OpenLog([task_id], lines=0, follow=False, positions=[position])
            copy.reader = LogReader(self._db, self._paths, request)
            with self._followers.follow(copy.reader):
                while self._read_page(copy):
                    pass
        for stream, line in copy.unfinished.items():
            self._log(copy, stream, line)

    def _follow(self, copy: _Copy, positions: list[Position]) -> Coroutine:
        while True:
            request = OpenLog([copy.task.id], lines=0, follow=True, positions=positions)
            copy.reader = reader = LogReader(self._db, self._paths, request)
            with self._followers.follow(reader):
                while copy.reader:
                    if self._read_page(copy):
                        yield None
                    elif copy.reader:
                        yield reader.wake_up
            yield self._loop.after(_PERIOD)
            positions = []  # so the next reader begins at the end

    def _read_page(self, copy: _Copy) -> bool:
        """Log the lines of one page, and tell whether another can be read at once."""
        if not copy.reader:
            return False
        try:
            page, is_idle = copy.reader.next_page()
        except (OSError, Unavailable) as error:
            return self._cut_short(copy, str(error))
        for chunk in page.chunks:
            data = io.BytesIO(copy.unfinished.pop(chunk.stream, b"") + chunk.data)
            while line := data.readline(_LONGEST_LINE):
                cost = len(line) + _LINE_COST
                if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
                    copy.unfinished[chunk.stream] = line
                elif copy.allowance.take(cost) or self._shared.take(cost):
                    self._log(copy, chunk.stream, line)
                else:
                    return self._cut_short(copy, "there is too much")
        return not is_idle and not page.is_last

    def _cut_short(self, copy: _Copy, why: str) -> bool:
        task = copy.task
        advice = f"To read it: spoold log {task.id}"
        journal.info(f"the output of {task.label} is cut short here: {why}. {advice}", task)
        copy.reader, copy.unfinished = None, {}
        return False

    def _log(self, copy: _Copy, stream: int, line: bytes) -> None:
        text = line.rstrip(b"\r\n").decode(errors="backslashreplace")
        journal.output(f"{copy.task.label} {STREAMS[stream - 1]}: {text}", copy.task)
