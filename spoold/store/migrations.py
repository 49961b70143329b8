"""The state's format: making it, checking it, and bringing an older one up to date.

schema/ is the newest format. To add a table or a column, write it there: upgrading.py says how
older states then get it.
"""

import os
from contextlib import closing, suppress

from spoold.config.paths import Paths
from spoold.errors import BadState, NotAllowed, Refusal
from spoold.model.task import CHANGES
from spoold.store import upgrading
from spoold.store.database import Database, damaged
from spoold.system.disk import sync

VERSION = 3

_APPLICATION_ID = int.from_bytes(b"spld")


def open_to_write(paths: Paths) -> Database:
    """Open the state for the daemon, which holds its lock. Make or upgrade it if need be."""
    if not os.path.lexists(paths.database):
        _create(paths)
    for suffix in ("", "-wal", "-shm"):  # a restored backup may have lost its mode
        with suppress(FileNotFoundError):
            if os.stat(paths.database + suffix).st_mode & 0o077:
                os.chmod(paths.database + suffix, 0o600)
    # Look through a connection that cannot write: merely closing any other changes the files.
    with closing(Database(paths.database, writable=False)) as reader:
        version = _version(reader)
    db = Database(paths.database, writable=True)
    try:
        db.run("PRAGMA synchronous = FULL")
        db.run("PRAGMA journal_mode = WAL")
        db.run("SELECT id FROM identity")  # makes the log, which a state from a dump has not yet
        db.run("PRAGMA wal_autocheckpoint = 4000")
        db.run("PRAGMA temp_store = MEMORY")
        db.run("PRAGMA secure_delete = FAST")
        db.run(f"PRAGMA journal_size_limit = {16 << 20}")
        if version < VERSION:
            _upgrade(db, paths, version)
        db.run(_guard())
        db.vetted = True
    except Refusal:
        db.close()
        raise
    return db


def open_to_read(paths: Paths) -> Database | None:
    """Open the state for a command, or return None if no daemon has made one yet."""
    try:
        os.stat(paths.database)
    except FileNotFoundError:
        return None
    except PermissionError:
        pass
    if not os.access(paths.database, os.R_OK):
        raise NotAllowed(f"the daemon is not running, and {paths.state} is private. Use sudo.")
    db = Database(paths.database, writable=False)
    if _version(db) < VERSION:
        raise Refusal(f"{db.path} is in an older format. Start the daemon, which updates it.")
    return db


def verify(paths: Paths) -> None:
    """Check every page of the database, which the daemon cannot afford at each start."""
    with closing(Database(paths.database, writable=False)) as db:
        _version(db)
        if (verdict := db.value("PRAGMA quick_check(1)")) != "ok":
            raise damaged(db.path, " ".join(verdict.split()))


def _version(db: Database) -> int:
    # SQLite would take an empty file for a new database, and delete its log.
    if not os.path.getsize(db.path) or db.value("PRAGMA application_id") != _APPLICATION_ID:
        raise damaged(db.path, "it is empty, or not spoold's")
    version: int = db.value("PRAGMA user_version")
    if version > VERSION:
        raise BadState(
            f"{db.path} is in format {version}, and this spoold knows only up to {VERSION}. "
            "It was left as it is. Install the newer spoold again."
        )
    if version < 1 or not db.value("SELECT id FROM identity"):
        raise damaged(db.path, "it has no format version or no id")
    return version


def _create(paths: Paths) -> None:
    """Make the database aside and rename it, so that a crash leaves a whole one or none."""
    if os.listdir(paths.output) or os.path.exists(f"{paths.database}-wal"):
        raise damaged(paths.database, "it is missing, and the rest of the state is there")
    draft = f"{paths.database}.new"
    for leftover in (draft, f"{draft}-journal"):
        with suppress(FileNotFoundError):
            os.unlink(leftover)
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    with closing(Database(draft, writable=True)) as db:
        db.run("PRAGMA page_size = 1024")  # a commit changes a few bytes on each of ten pages
        stamp = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}"
        db.script(upgrading.schema() + stamp)
        db.run("PRAGMA journal_mode = WAL")
    os.rename(draft, paths.database)
    for directory in (paths.state, os.path.dirname(paths.state)):
        with suppress(PermissionError):
            sync(directory)


def _upgrade(db: Database, paths: Paths, version: int) -> None:
    with suppress(FileNotFoundError):  # format 1's name; a runner keeps its lock and its socket
        os.rename(f"{paths.state}/seats", paths.handles)
        sync(paths.state)
    steps = upgrading.statements(db, version, VERSION)
    db.script(f"{steps}\nPRAGMA user_version = {VERSION}")


def _guard() -> str:
    """Return the model's table of changes as a trigger, which no statement can get round."""
    legal = " OR ".join(
        f"(old.state = '{old}' AND new.state = '{new}')"
        for old, targets in CHANGES.items()
        for new in sorted(targets)
    )
    return f"""
        CREATE TEMP TRIGGER guard BEFORE UPDATE OF state ON tasks WHEN NOT ({legal})
        BEGIN SELECT RAISE(ABORT, 'illegal change of state'); END"""
