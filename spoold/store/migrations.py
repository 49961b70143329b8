"""The state's format: making it, checking it, and bringing an older one up to date."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress

from spoold.config.paths import Paths
from spoold.disk import sync
from spoold.errors import BadState, NotAllowed, Refusal
from spoold.model.task import CHANGES
from spoold.store.database import Database, damaged

# STEPS[0] is the SQL that turns format 1 into format 2, and so on. Only ever append.
STEPS: list[str] = []
VERSION = len(STEPS) + 1

_APPLICATION_ID = int.from_bytes(b"spld")


def open_to_write(paths: Paths, steps: Sequence[str] = STEPS) -> Database:
    """For the daemon, which holds the state's lock."""
    if not os.path.lexists(paths.database):
        _create(paths)
    for suffix in ("", "-wal", "-shm"):  # a restored backup may have lost its mode
        with suppress(FileNotFoundError):
            if os.stat(paths.database + suffix).st_mode & 0o077:
                os.chmod(paths.database + suffix, 0o600)
    # Look through a connection that cannot write: merely closing any other changes the files.
    with closing(Database(paths.database, writable=False)) as reader:
        version = _version(reader, newest=len(steps) + 1)
    db = Database(paths.database, writable=True)
    try:
        db.run("PRAGMA synchronous = FULL")
        db.run("PRAGMA journal_mode = WAL")
        db.run("PRAGMA wal_autocheckpoint = 4000")
        db.run("PRAGMA temp_store = MEMORY")
        db.run("PRAGMA secure_delete = FAST")
        db.run(f"PRAGMA journal_size_limit = {16 << 20}")
        for number, step in enumerate(steps[version - 1 :], version + 1):
            db.script(f"{step}; PRAGMA user_version = {number}")
        db.run(_guard())
        db.vetted = True
    except Refusal:
        db.close()
        raise
    return db


def open_to_read(paths: Paths) -> Database | None:
    """None if no daemon has made a state yet."""
    try:
        os.stat(paths.database)
    except FileNotFoundError:
        return None
    except PermissionError:
        pass
    if not os.access(paths.database, os.R_OK):
        raise NotAllowed(f"the daemon is not running, and {paths.state} is private. Use sudo.")
    db = Database(paths.database, writable=False)
    if _version(db, VERSION) < VERSION:
        raise Refusal(f"{db.path} is in an older format. Start the daemon, which updates it.")
    return db


def verify(paths: Paths) -> None:
    """Reads every page, which the daemon cannot afford at each start."""
    with closing(Database(paths.database, writable=False)) as db:
        _version(db, VERSION)
        if (verdict := db.value("PRAGMA quick_check(1)")) != "ok":
            raise damaged(db.path, " ".join(verdict.split()))


def _version(db: Database, newest: int) -> int:
    # SQLite would take an empty file for a new database, and delete its log.
    if not os.path.getsize(db.path) or db.value("PRAGMA application_id") != _APPLICATION_ID:
        raise damaged(db.path, "it is empty, or not spoold's")
    version: int = db.value("PRAGMA user_version")
    if version > newest:
        raise BadState(
            f"{db.path} is in format {version}, and this spoold knows only up to {newest}. "
            "It was left as it is. Install the newer spoold again."
        )
    if version < 1 or not db.value("SELECT id FROM identity"):
        raise damaged(db.path, "it has no format version or no id")
    return version


def _create(paths: Paths) -> None:
    """Built aside and renamed, so that a crash leaves a whole database or none."""
    if os.listdir(paths.output) or os.path.exists(f"{paths.database}-wal"):
        raise damaged(paths.database, "it is missing, and the rest of the state is there")
    draft = f"{paths.database}.new"
    for leftover in (draft, f"{draft}-journal"):
        with suppress(FileNotFoundError):
            os.unlink(leftover)
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    with open(f"{os.path.dirname(__file__)}/schema.sql", encoding="utf-8") as file:
        schema = file.read()
    with closing(Database(draft, writable=True)) as db:
        db.run("PRAGMA page_size = 1024")  # a commit changes a few bytes on each of ten pages
        stamp = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {VERSION}"
        db.script(f"{schema} {stamp}")
        db.run("PRAGMA journal_mode = WAL")
    os.rename(draft, paths.database)
    for directory in (paths.state, os.path.dirname(paths.state)):
        with suppress(PermissionError):
            sync(directory)


def _guard() -> str:
    """The model's table of changes as a trigger, so that no statement can get round it."""
    legal = " OR ".join(
        f"(old.state = '{old}' AND new.state = '{new}')"
        for old, targets in CHANGES.items()
        for new in sorted(targets)
    )
    return f"""
        CREATE TEMP TRIGGER guard BEFORE UPDATE OF state ON tasks WHEN NOT ({legal})
        BEGIN SELECT RAISE(ABORT, 'illegal change of state'); END"""
