"""Reading the state as one user may see it. No answer costs more as the state grows."""

import json
import time
from collections import Counter
from collections.abc import Collection

from spoold.errors import NotAllowed, NotFound, Refusal
from spoold.model.names import is_glob, is_id, is_task_name
from spoold.model.task import HOOK_QUEUE, Attempt, Task
from spoold.store import tasks
from spoold.store.database import Database
from spoold.text import suggestion

MAX_MATCHES = 100_000
PAGE = 1000
_PAGE_SPAN = 20_000  # ids looked at for one page


class History:
    def __init__(self, db: Database, viewer: int) -> None:
        self.db = db
        self.viewer = viewer
        self._mine = f"queue != '{HOOK_QUEUE}'"
        if viewer:
            self._mine += f" AND {viewer:d} IN (uid, submitter)"

    def sees(self, task: Task) -> bool:
        return self.viewer in (0, task.uid, task.submitter)

    def task(self, task_id: int) -> Task:
        task = tasks.get(self.db, task_id)
        if not task:
            raise NotFound(f"there is no task {task_id}.")
        if not self.sees(task):
            raise NotAllowed(f"task {task_id} is another user's. Use sudo.")
        return task

    def require_queue(self, name: str | None, configured: Collection[str]) -> None:
        """Refuse a filter that names neither a configured queue nor one that still has tasks."""
        if name and name not in configured and name not in self.tallies():
            raise Refusal(f'there is no queue "{name}". {suggestion(name, configured)}')

    def last_id(self) -> int:
        return tasks.last_id(self.db)

    def matching(self, pattern: str, queue: str | None = None) -> list[Task]:
        """The task with this id, or the newest of each name that matches."""
        if not is_task_name(pattern):
            return []
        if is_id(pattern) and tasks.get(self.db, int(pattern)):
            return [self.task(int(pattern))]
        if (exact := self.newest(pattern, queue)) or not is_glob(pattern):
            return [exact] if exact else []
        found = tasks.select(
            self.db,
            f"""tasks WHERE id IN (
                    SELECT max(id) FROM tasks INDEXED BY named
                    WHERE name GLOB ?1 AND queue = coalesce(?2, queue) AND {self._mine}
                    GROUP BY name LIMIT ?3)""",
            *(pattern.replace("[!", "[^"), queue, MAX_MATCHES + 1),
        )
        if len(found) > MAX_MATCHES:
            raise Refusal(f'"{pattern}" matches more than {MAX_MATCHES:,} tasks. Narrow it.')
        # A batch stands for its tasks, also for those of its earlier namesakes.
        whole = {task.name for task in found if task.kind == "batch"}
        owners = {task.batch for task in found if task.batch}
        covered = {each for each in owners if self.task(each).name in whole}
        return [task for task in found if task.batch not in covered]

    def newest(self, name: str, queue: str | None) -> Task | None:
        found = tasks.select(
            self.db,
            "tasks INDEXED BY named WHERE name = ? AND queue = coalesce(?, queue)"
            f" AND {self._mine} ORDER BY id DESC LIMIT 1",
            *(name, queue),
        )
        return found[0] if found else None

    def arrived(self, queue: str, name: str, after: int) -> list[int]:
        return self.db.column(
            "SELECT id FROM tasks INDEXED BY named WHERE name = ? AND id > ? AND queue = ?"
            f" AND {self._mine}",
            *(name, after, queue),
        )

    def accepted_after(self, task_id: int, queue: str | None) -> list[int]:
        return self.db.column(
            "SELECT id FROM tasks NOT INDEXED WHERE id > ? AND batch IS NULL"
            f" AND queue = coalesce(?, queue) AND {self._mine}",
            *(task_id, queue),
        )

    def unfinished(self, queue: str | None) -> list[int]:
        """A batch stands for its tasks."""
        return self.db.column(
            "SELECT id FROM tasks INDEXED BY unfinished WHERE batch IS NULL AND ended_at IS NULL"
            f" AND queue = coalesce(?, queue) AND {self._mine}",
            queue,
        )

    def unsuccessful_among(self, ids: Collection[int]) -> list[Task]:
        return tasks.among(self.db, ids, f"reason IS NOT NULL AND {self._mine}")

    def absent_among(self, ids: Collection[int]) -> int | None:
        """One of them that is gone, or hidden."""
        absent: int | None = self.db.value(
            "SELECT value FROM json_each(?) WHERE NOT EXISTS"
            f" (SELECT 1 FROM tasks WHERE tasks.id = value AND {self._mine}) LIMIT 1",
            json.dumps(list(ids)),
        )
        return absent

    def ended_since(self, queue: str, since: float) -> list[int]:
        return self.db.column(
            "SELECT id FROM tasks INDEXED BY ended WHERE queue = ? AND ended_at >= ?"
            f" AND batch IS NULL AND {self._mine}",
            *(queue, since),
        )

    def page(
        self, after: int, last: int, states: Collection[str], queue: str | None
    ) -> tuple[list[Task], int]:
        """The next tasks and batches by id, and the id that the search has come to."""
        first = self.db.value("SELECT min(id) FROM tasks WHERE id > ?", after) or last + 1
        end = min(first + _PAGE_SPAN, last)
        found = tasks.select(
            self.db,
            f"""tasks NOT INDEXED WHERE id BETWEEN ?1 AND ?2 AND {self._mine}
                AND (?3 = '[]' OR state IN (SELECT value FROM json_each(?3)))
                AND queue = coalesce(?4, queue) ORDER BY id LIMIT ?5""",
            *(first, end, json.dumps(list(states)), queue, PAGE),
        )
        return found, found[-1].id if len(found) == PAGE else end

    def attempts(self, task: Task) -> list[Attempt]:
        rows = self.db.rows("SELECT * FROM attempts WHERE task = ? ORDER BY number", task.id)
        return [*map(Attempt._make, rows)]

    def running(self) -> list[tuple[Task, Attempt]]:
        return self._with_attempts("INDEXED BY attempts_by_end", "attempts.ended_at IS NULL")

    def attempts_since(
        self, since: float, limit: int, queue: str | None = None
    ) -> list[tuple[Task, Attempt]]:
        """The last to end, and those that run."""
        ended = self._with_attempts(
            "INDEXED BY attempts_by_end",
            "attempts.ended_at >= ? AND queue = coalesce(?, queue)"
            " ORDER BY attempts.ended_at DESC LIMIT ?",
            *(since, queue, limit),
        )
        return ended + [pair for pair in self.running() if queue in (None, pair[0].queue)]

    def attempts_between(self, first: int, last: int, limit: int) -> list[tuple[Task, Attempt]]:
        return self._with_attempts("", "task BETWEEN ? AND ? LIMIT ?", first, last, limit)

    def slots_taken(self) -> Counter[str]:
        """By everyone: a user must be able to see why a task waits."""
        rows = self.db.rows(
            "SELECT queue, sum(attempts.weight) FROM attempts INDEXED BY attempts_by_end"
            " CROSS JOIN tasks ON id = task WHERE attempts.ended_at IS NULL GROUP BY queue"
        )
        return Counter(dict(rows))

    def tallies(self, column: str = "now") -> dict[str, Counter[str]]:
        """By queue and state. `column` is "now" or "ever"."""
        found: dict[str, Counter[str]] = {}
        sql = f"SELECT queue, state, sum({column}) FROM tallies WHERE {self._mine} GROUP BY 1, 2"
        for queue, state, number in self.db.rows(sql):
            found.setdefault(queue, Counter())[state] = number
        return found

    def durations(self, queue: str) -> list[tuple[float, int, float]]:
        return self.db.rows(
            "SELECT bound, sum(attempts), sum(seconds) FROM durations"
            f" WHERE queue = ? AND {self._mine} GROUP BY bound",
            queue,
        )

    def recent_failures(self, limit: int) -> list[Task]:
        return tasks.select(
            self.db,
            f"""(SELECT * FROM tasks INDEXED BY failures
                 WHERE reason IS NOT NULL AND state != 'cancelled' AND state != 'skipped'
                 ORDER BY ended_at DESC LIMIT {PAGE}) AS tasks
                WHERE {self._mine} AND kind != 'batch' LIMIT ?""",
            limit,
        )

    def age_of_oldest_queued(self, queue: str) -> float:
        accepted_at = self.db.value(
            f"""SELECT accepted_at FROM tasks AS top INDEXED BY unfinished
                WHERE batch IS NULL AND stage IS NULL AND queue = ? AND ended_at IS NULL
                    AND {self._mine} AND (state = 'queued' OR EXISTS (
                        SELECT 1 FROM tasks INDEXED BY unfinished
                        WHERE batch = top.id AND ended_at IS NULL AND state = 'queued'))
                ORDER BY id LIMIT 1""",
            queue,
        )
        return max(time.time() - accepted_at, 0.0) if accepted_at else 0.0

    def _with_attempts(self, index: str, rest: str, *values: object) -> list[tuple[Task, Attempt]]:
        rows = self.db.rows(
            f"SELECT tasks.*, attempts.* FROM attempts {index} CROSS JOIN tasks ON id = task"
            f" WHERE {self._mine} AND {rest}",
            *values,
        )
        split = len(Task._fields)
        return [(Task._make(row[:split]), Attempt._make(row[split:])) for row in rows]
