"""Jobs: how far their schedules are served, how they have fared, and which tasks are their runs."""

import json
from collections.abc import Collection
from typing import NamedTuple

from spoold.model.cron import Schedule
from spoold.model.task import HOOK_QUEUE, State, Task
from spoold.store import tasks
from spoold.store.database import Database

_NAMES_SPAN = 20_000  # tasks looked at for one piece of `recurring`


class Standing(NamedTuple):
    """How a configured job has fared."""

    expected_from: float
    last_state: str | None = None
    success_at: float | None = None
    duration: float | None = None

    def after(self, run: Task, duration: float | None) -> "Standing":
        """Return what it becomes when this run has ended."""
        new = self._replace(last_state=str(run.state))
        if duration is not None:
            new = new._replace(duration=duration)
        if run.state == State.SUCCEEDED and run.ended_at:
            new = new._replace(expected_from=run.ended_at, success_at=run.ended_at)
        return new


class Checkpoint(NamedTuple):
    """How far a job's schedule has been served, and what that schedule was."""

    fields: str
    served: float  # before jitter, so that a change of that neither repeats nor loses a run
    zone: str | None
    owes_boot_run: bool

    @classmethod
    def of(cls, schedule: Schedule, served: float, owes_boot_run: bool = False) -> "Checkpoint":
        zone = str(schedule.zone) if schedule.zone else None
        return cls("\n".join(schedule.expressions), served - schedule.delay, zone, owes_boot_run)


def schedules(db: Database) -> dict[str, Checkpoint]:
    return {name: Checkpoint(*rest) for name, *rest in db.rows("SELECT * FROM schedules")}


def save_schedule(db: Database, name: str, checkpoint: Checkpoint) -> None:
    db.run("REPLACE INTO schedules VALUES (?, ?, ?, ?, ?)", name, *checkpoint)


def remove_schedule(db: Database, name: str) -> None:
    db.run("DELETE FROM schedules WHERE name = ?", name)


def record_boot(db: Database, boot: str) -> bool:
    """Store what identifies this boot, and tell whether it is a new one."""
    if db.value("SELECT boot FROM last_boot") == boot:
        return False
    db.run("DELETE FROM last_boot")
    db.insert("last_boot", (boot,))
    return True


def standings(db: Database) -> dict[str, Standing]:
    return {name: Standing(*rest) for name, *rest in db.rows("SELECT * FROM jobs")}


def save_standing(db: Database, name: str, standing: Standing) -> None:
    db.run("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)", name, *standing)


def remove_standing(db: Database, name: str) -> None:
    db.run("DELETE FROM jobs WHERE name = ?", name)


def pauses(db: Database) -> dict[str, float]:
    """Return when each job's pause ends, or ran out. Infinity means: not before `resume`.

    No due time before that has a run, and `expect` counts from no earlier. So nothing has to happen
    when a pause runs out, and it does not matter whether a daemon runs then.
    """
    return dict(db.rows("SELECT * FROM job_pauses"))


def save_pause(db: Database, name: str, until: float) -> None:
    db.run("REPLACE INTO job_pauses VALUES (?, ?)", name, until)


def remove_pause(db: Database, name: str) -> None:
    db.run("DELETE FROM job_pauses WHERE name = ?", name)


def blockers(db: Database) -> dict[int, float]:
    return dict(db.rows("SELECT * FROM blockers"))


def save_blocker(db: Database, task_id: int, since: float) -> None:
    db.run("REPLACE INTO blockers VALUES (?, ?)", task_id, since)


def remove_blocker(db: Database, task_id: int) -> None:
    db.run("DELETE FROM blockers WHERE task = ?", task_id)


def unfinished(db: Database, names: Collection[str]) -> list[Task]:
    """Return the queued and running tasks and batches that may be runs of these jobs."""
    rest = "tasks INDEXED BY unfinished WHERE ended_at IS NULL"
    listed = "(SELECT value FROM json_each(?1))"
    among = f"(name IN {listed} OR substr(name, 1, length(name) - length('@01234567')) IN {listed})"
    return tasks.select(db, f"{rest} AND {among}", json.dumps(list(names))) if names else []


def runs(
    db: Database, name: str, users: Collection[int] | None, limit: int, state: str | None = None
) -> list[Task]:
    """Return the newest tasks and batches of a name first, of these users or of anyone."""
    return tasks.select(
        db,
        f"tasks INDEXED BY named WHERE name = ? AND {_of(users)}"
        " AND state = coalesce(?, state) ORDER BY id DESC LIMIT ?",
        *(name, state, limit),
    )


def runs_of_job(
    db: Database, name: str, users: Collection[int] | None, limit: int, state: str | None = None
) -> list[Task]:
    """Return what `runs` does, with the cron lines that are named after this program."""
    lines = tasks.select(
        db,
        f"""tasks WHERE id IN (
                SELECT id FROM tasks INDEXED BY named
                WHERE name BETWEEN ?1 || '@00000000' AND ?1 || '@ffffffff'
                    AND substr(name, length(?1) + 2) GLOB '{"[0-9a-f]" * 8}'
                    AND {_of(users)} AND state = coalesce(?2, state) ORDER BY id DESC LIMIT ?3)""",
        *(name, state, limit),
    )
    found = lines + runs(db, name, users, limit, state)
    return sorted(found, key=lambda task: task.id, reverse=True)[:limit]


def recurring(
    db: Database, after: str, users: Collection[int] | None
) -> tuple[list[tuple[int, str]], str | None]:
    """Return the next names that recur, each with its newest id, and the name to go on after.

    The index alone finds them, and the last name of a piece is never counted through, so a piece
    costs the same whether names are all alike or all different. A batch stands for its tasks.
    """
    last = db.value(
        "SELECT name FROM tasks INDEXED BY named WHERE name > ? ORDER BY name LIMIT 1 OFFSET ?",
        *(after, _NAMES_SPAN),
    )
    below, bounds = ("", [after]) if last is None else ("AND name < ?2", [after, last])
    found = db.rows(
        f"""SELECT newest, name FROM (
                SELECT max(id) AS newest, name FROM tasks INDEXED BY named
                WHERE name > ?1 {below} {f"AND {_of(users)}" if users else ""}
                GROUP BY name HAVING count(*) > 1)
            WHERE (SELECT batch IS NULL AND id > 0 FROM tasks WHERE id = newest)""",
        *bounds,
    )
    if last is not None and len(two := runs(db, last, users, 2)) == 2 and not two[0].batch:
        found.append((two[0].id, last))
    return found, last


def _of(users: Collection[int] | None) -> str:
    if users is None:
        return f"queue != '{HOOK_QUEUE}'"
    listed = ", ".join(f"{uid:d}" for uid in users)
    return f"queue != '{HOOK_QUEUE}' AND (uid IN ({listed}) OR submitter IN ({listed}))"
