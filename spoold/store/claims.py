"""Dropped files that were accepted, until their claim folder is gone for good."""

import os

from spoold.store.database import Database


def state_id(db: Database) -> str:
    return str(db.value("SELECT id FROM identity"))


def add(db: Database, folder: str, name: str, rejected: bool) -> None:
    db.insert("claims", (folder, os.fsencode(name), rejected))


def remove(db: Database, folder: str, name: str) -> None:
    db.run("DELETE FROM claims WHERE folder = ? AND name = ?", folder, os.fsencode(name))


def of(db: Database, folder: str) -> dict[str, bool]:
    """Whether each was rejected, by name."""
    rows = db.rows("SELECT name, rejected FROM claims WHERE folder = ?", folder)
    return {os.fsdecode(name): bool(rejected) for name, rejected in rows}


def forget(db: Database, folder: str) -> None:
    db.run("DELETE FROM claims WHERE folder = ?", folder)
