"""When the host booted by the wall clock, as the stored times assume."""

from spoold.store.database import Database


def booted_at(db: Database, boot: str) -> float | None:
    """Return the stored time of this boot, or None if what is stored belongs to another."""
    at: float | None = db.value("SELECT booted_at FROM clock WHERE boot = ?", boot)
    return at


def save(db: Database, boot: str, at: float) -> None:
    db.run("DELETE FROM clock")
    db.insert("clock", (boot, at))
