"""Reading the state as one user may see it. No answer costs more as the state grows."""

import json
import time
from collections import Counter
from collections.abc import Collection, Mapping

from spoold.errors import NotAllowed, NotFound, Refusal
from spoold.model.names import is_glob, is_id, is_task_name
from spoold.model.task import HOOK_QUEUE, Attempt, Task
from spoold.protocol.summary import LONGEST_COMMAND, Filter, TaskSummary
from spoold.reporting.text import suggestion, unicode
from spoold.store import tasks
from spoold.store.database import Database

MAX_MATCHES = 100_000
PAGE = 1000
_PAGE_SPAN = 20_000  # ids looked at for one page
_PAGE_TEXT = 1 << 20  # characters in one page, so that it fits a frame however they are escaped
_MOST_GLOBS = 100

# The columns of a TaskSummary. The last is a line's bytes, or the beginning of an argv as JSON.
_SUMMARY = f"""{", ".join(f"tasks.{name}" for name in TaskSummary._fields[:-1])}, CASE
    WHEN kind = 'line' THEN
        (SELECT substr(source, 1, {LONGEST_COMMAND + 1}) FROM bodies WHERE task = tasks.id)
    WHEN kind = 'command' OR kind = 'borrowed' THEN
        (SELECT substr(json_extract(spec, '$[2]'), 1, {LONGEST_COMMAND + 1})
         FROM bodies WHERE task = tasks.id)
    END"""


class History:
    """Answers questions about the tasks that one user may see."""

    def __init__(self, db: Database, viewer: int, owner: int | None = None) -> None:
        """Show what `viewer` may see, or all for 0. `owner` narrows that to one user's tasks."""
        if viewer and owner not in (None, viewer):
            raise NotAllowed("only root may choose another user's tasks. Use sudo.")
        self.owner = owner
        self.db = db
        self.viewer = viewer
        self._mine = f"queue != '{HOOK_QUEUE}'"
        if (user := viewer or owner) is not None:
            self._mine += f" AND {user:d} IN (uid, submitter)"

    def sees(self, task: Task) -> bool:
        return self.viewer in (0, task.uid, task.submitter)

    def task(self, task_id: int) -> Task:
        task = tasks.get(self.db, task_id)
        if not task:
            raise NotFound(f"there is no task {task_id}.")
        if not self.sees(task):
            raise NotAllowed(f"task {task_id} is another user's. Use sudo.")
        if self.owner not in (None, task.uid, task.submitter):
            raise NotFound(f"task {task_id} has another owner.")
        return task

    def summary(self, task: Task) -> TaskSummary:
        """Return a task as users are shown it, with its command."""
        return self._summaries("tasks WHERE id = ?", task.id)[0]

    def require_queue(self, name: str | None, configured: Collection[str]) -> None:
        """Refuse a filter that names neither a configured queue nor one that still has tasks."""
        if name and name not in configured and name not in self.tallies():
            raise Refusal(f'there is no queue "{name}". {suggestion(name, configured)}')

    def last_id(self) -> int:
        return tasks.last_id(self.db)

    def matching(self, pattern: str, queue: str | None = None) -> list[Task]:
        """Return the task with this id, or the newest of each name that matches."""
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
        """Return the ids of all that has not ended. A batch stands for its tasks."""
        return self.db.column(
            "SELECT id FROM tasks INDEXED BY unfinished WHERE batch IS NULL AND ended_at IS NULL"
            f" AND queue = coalesce(?, queue) AND {self._mine}",
            queue,
        )

    def unsuccessful_among(self, ids: Collection[int]) -> list[Task]:
        return tasks.among(self.db, ids, f"reason IS NOT NULL AND {self._mine}")

    def require_all(self, ids: Collection[int]) -> None:
        """Raise as `task` does if any of these tasks is gone or hidden."""
        absent: int | None = self.db.value(
            "SELECT value FROM json_each(?) WHERE NOT EXISTS"
            f" (SELECT 1 FROM tasks WHERE tasks.id = value AND {self._mine}) LIMIT 1",
            json.dumps(list(ids)),
        )
        if absent is not None:
            self.task(absent)

    def ended_since(self, queue: str, since: float) -> list[int]:
        return self.db.column(
            "SELECT id FROM tasks INDEXED BY ended WHERE queue = ? AND ended_at >= ?"
            f" AND batch IS NULL AND {self._mine}",
            *(queue, since),
        )

    def unacknowledged(
        self,
        session: str,
        since: float,
        queue: str | None,
        users: Collection[int],
        droppers: Mapping[str, int],
    ) -> list[int]:
        """Return what has ended without success since then, and this session has not seen.

        That is what these users submitted, or was dropped in the queues in `droppers`, which has
        the user of each. A fan-out reports its own commands, and a duplicate is no loss.
        """
        rows = self.db.rows(
            f"""SELECT id, queue, submitter FROM tasks INDEXED BY setbacks
                WHERE reason IS NOT NULL AND batch IS NULL AND ended_at >= ?2
                    AND queue = coalesce(?3, queue) AND kind != 'borrowed'
                    AND {self._mine} AND NOT EXISTS (SELECT 1 FROM acknowledgements AS seen
                        WHERE (task, session, seen.attempts) = (tasks.id, ?1, tasks.attempts))
                    AND skipped_for IS NOT 'unique' AND skipped_for IS NOT 'overlap'""",
            *(session, since, queue),
        )
        return [each for each, name, who in rows if who in users or who == droppers.get(name)]

    def acknowledge(self, session: str, ids: Collection[int]) -> None:
        """Record that a session has seen how these tasks ended. It holds until they run again."""
        self.db.run(
            "REPLACE INTO acknowledgements SELECT tasks.id, ?, attempts"
            f" FROM json_each(?) CROSS JOIN tasks ON tasks.id = value WHERE {self._mine}",
            *(session, json.dumps(list(ids))),
        )

    def earlier_runs(self, task: Task, limit: int) -> list[TaskSummary]:
        """Return the last tasks of the same name before this one, oldest first."""
        return self._summaries(
            f"tasks INDEXED BY named WHERE name = ? AND id < ? AND {self._mine}"
            " ORDER BY id DESC LIMIT ?",
            *(task.name, task.id, limit),
        )[::-1]

    def listing(self, after: int, last: int, only: Filter) -> tuple[list[TaskSummary], int]:
        """Return the next tasks and batches by id, and the id that the search has come to."""
        first = self.db.value("SELECT min(id) FROM tasks WHERE id > ?", after) or last + 1
        end = min(first + _PAGE_SPAN, last)
        condition, values = _condition(only)
        found = self._summaries(
            f"tasks NOT INDEXED WHERE id BETWEEN ? AND ? AND {condition} AND {self._mine}"
            " ORDER BY id LIMIT ?",
            *(first, end, *values, PAGE),
        )
        is_full = len(found) == PAGE
        while len(found) > 1 and _length(found) > _PAGE_TEXT:
            found, is_full = found[: len(found) // 2], True
        return found, found[-1].id if is_full else end

    def attempts(self, task: Task) -> list[Attempt]:
        rows = self.db.rows("SELECT * FROM attempts WHERE task = ? ORDER BY number", task.id)
        return [*map(Attempt._make, rows)]

    def running(self) -> list[tuple[Task, Attempt]]:
        return self._with_attempts("INDEXED BY attempts_by_end", "attempts.ended_at IS NULL")

    def attempts_since(
        self, since: float, limit: int, queue: str | None = None
    ) -> list[tuple[Task, Attempt]]:
        """Return the attempts that ended last, and those that run."""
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
        """Count everyone's slots by queue, since a user must be able to see why a task waits."""
        rows = self.db.rows(
            "SELECT queue, sum(attempts.weight) FROM attempts INDEXED BY attempts_by_end"
            " CROSS JOIN tasks ON id = task WHERE attempts.ended_at IS NULL GROUP BY queue"
        )
        return Counter(dict(rows))

    def tallies(self, column: str = "now") -> dict[str, Counter[str]]:
        """Count the tasks by queue and state. `column` is "now" or "ever"."""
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

    def recent_failures(self, limit: int) -> list[TaskSummary]:
        return self._summaries(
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

    def _summaries(self, rest: str, *values: object) -> list[TaskSummary]:
        rows, make = self.db.rows(f"SELECT {_SUMMARY} FROM {rest}", *values), TaskSummary._make
        return [
            make(row if row[-1] is None else (*row[:-1], self._command(row[0], row[-1])))
            for row in rows
        ]

    def _command(self, task_id: int, stored: bytes | str) -> list[str]:
        is_whole = len(stored) <= LONGEST_COMMAND
        if isinstance(stored, bytes):
            return [
                stored[:LONGEST_COMMAND].decode(errors="backslashreplace") + "…" * (not is_whole)
            ]
        if is_whole:
            argv: list[str] = json.loads(stored)
            return argv
        joined = "\0".join(tasks.spec(self.db, self.task(task_id)).argv or ())
        return (joined[:LONGEST_COMMAND] + "…" * (len(joined) > LONGEST_COMMAND)).split("\0")

    def _with_attempts(self, index: str, rest: str, *values: object) -> list[tuple[Task, Attempt]]:
        rows = self.db.rows(
            f"SELECT tasks.*, attempts.* FROM attempts {index} CROSS JOIN tasks ON id = task"
            f" WHERE {self._mine} AND {rest}",
            *values,
        )
        split = len(Task._fields)
        return [(Task._make(row[:split]), Attempt._make(row[split:])) for row in rows]


def _condition(only: Filter) -> tuple[str, list[object]]:
    """Return a filter as SQL and its parameters. Its owner is the History's business."""
    terms: dict[str, list[object]] = {"1": []}
    if only.states:
        terms["state IN (SELECT value FROM json_each(?))"] = [json.dumps(only.states)]
    if only.queue:
        terms["queue = ?"] = [only.queue]
    if only.since is not None:
        terms["(ended_at IS NULL OR ended_at >= ?)"] = [only.since]
    if only.names:
        names = [unicode(name) for name in only.names if is_task_name(name)]
        globs = [name.replace("[!", "[^") for name in names if is_glob(name)]
        if len(globs) > _MOST_GLOBS:
            raise Refusal(f"a listing may have at most {_MOST_GLOBS} globs.")
        either = "name IN (SELECT value FROM json_each(?))" + " OR name GLOB ?" * len(globs)
        terms[f"({either})"] = [json.dumps(names), *globs]
    return " AND ".join(terms), [value for values in terms.values() for value in values]


def _length(found: list[TaskSummary]) -> int:
    """Count the characters in these tasks' texts."""
    return sum(
        len(task.name) + len(task.reason or "") + len("".join(task.command or ())) for task in found
    )
