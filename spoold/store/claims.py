"""Dropped files that were accepted, until their claim folder is gone for good."""

import os

from spoold.store.database import Database


def state_id(db: Database) -> str:
    return str(db.value("SELECT id FROM identity"))


def add(db: Database, folder: str, name: str, stamp: str | None) -> None:
    db.insert("claims", (folder, os.fsencode(name), stamp))


def remove(db: Database, folder: str, name: str) -> None:
    db.run("DELETE FROM claims WHERE folder = ? AND name = ?", folder, os.fsencode(name))


def of(db: Database, folder: str) -> dict[str, str | None]:
    """Return the stamps of the files that were accepted from a claim folder, by name."""
    rows = db.rows("SELECT name, stamp FROM claims WHERE folder = ?", folder)
    return {os.fsdecode(name): stamp for name, stamp in rows}


def forget(db: Database, folder: str) -> None:
    db.run("DELETE FROM claims WHERE folder = ?", folder)
