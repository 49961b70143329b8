"""The idempotency keys that let a caller repeat a submission without making a second task."""

from spoold.store.database import Database

_KEPT = 100_000  # far more than can be accepted while a caller waits to repeat one
_PIECE = 1000


def add(db: Database, submitter: int, key: str, task_id: int) -> None:
    number = db.insert("submission_keys", (None, submitter, key, task_id))
    if not number % _PIECE:
        db.run("DELETE FROM submission_keys WHERE number <= ?", number - _KEPT)


def task_of(db: Database, submitter: int, key: str) -> int | None:
    task_id: int | None = db.value(
        "SELECT task FROM submission_keys WHERE key = ? AND submitter = ?"
        " ORDER BY number DESC LIMIT 1",
        *(key, submitter),
    )
    return task_id
