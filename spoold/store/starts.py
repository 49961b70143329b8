"""The times of the last starts in each queue that has a rate."""

from spoold.store.database import Database

_LAST = "(SELECT coalesce(max(number), 0) FROM starts WHERE queue = ?1)"


def add(db: Database, queue: str, now: float, keep: int) -> None:
    """Note a start, and forget all but the last `keep`."""
    db.run(f"INSERT INTO starts VALUES (?1, {_LAST} + 1, ?2)", queue, now)
    db.run(f"DELETE FROM starts WHERE queue = ?1 AND number <= {_LAST} - ?2", queue, keep)


def nth_last(db: Database, queue: str, nth: int) -> float | None:
    sql = f"SELECT at FROM starts WHERE queue = ?1 AND number = {_LAST} - ?2 + 1"
    at: float | None = db.value(sql, queue, nth)
    return at


def shift(db: Database, seconds: float) -> None:
    db.run("UPDATE starts SET at = at + ?", seconds)
