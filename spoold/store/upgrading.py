"""Bringing a state in any older format to the newest, in one transaction.

schema/ is the newest format. Each table that differs from it is made anew and filled from the
old one, column by column, and all triggers are made anew. So, to change the format:

- A new table, index or trigger is written in schema/ (tables and indexes with IF NOT EXISTS).
- So is a new column, with a DEFAULT if it is NOT NULL. A renamed one goes in `_FORMER_NAMES`.
- What old rows need beyond that goes in a file upgrades/N-to-M*.sql, which runs last, on the
  newest tables, for every state in format N or older. So does moving the rows of a renamed table.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from spoold.store.database import Database

_HERE = Path(__file__).parent
_FORMER_NAMES = {
    ("attempts", "handle"): "seat",
    ("batches", "final_state"): "fate",
    ("overrides", "paused_until"): "paused",
}
_DEFINITIONS = (
    "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite%'"
)
_COLUMNS = "SELECT name FROM pragma_table_info(?)"


def schema() -> str:
    """Return the statements that make the newest format. They leave alone a table that exists."""
    return _read("schema/*.sql")


def statements(db: Database, version: int, newest: int) -> str:
    """Return the statements that bring `db` from format `version` to the newest."""
    old = {(kind, name): sql for kind, name, sql in db.rows(_DEFINITIONS)}
    # Triggers go first, or they would count each copied row a second time.
    steps = [f"DROP TRIGGER {name};" for kind, name in old if kind == "trigger"]
    with closing(sqlite3.connect(":memory:")) as fresh:
        fresh.executescript(schema())
        new = {(kind, name): sql for kind, name, sql in fresh.execute(_DEFINITIONS)}
        changed = [key for key in old if old[key].split() != new.get(key, "").split()]
        steps += [f"DROP INDEX {name};" for kind, name in changed if kind == "index"]
        for kind, name in changed:
            if kind == "table" and (kind, name) in new:
                columns = [row[0] for row in fresh.execute(_COLUMNS, [name])]
                steps.append(_remake(db, name, new[kind, name], columns))
    steps.append(schema())
    steps += [_read(f"upgrades/{each}-to-*.sql") for each in range(version, newest)]
    return "\n".join(steps)


def _remake(db: Database, table: str, definition: str, columns: list[str]) -> str:
    """Return the statements that make a table anew, with its rows."""
    present = db.column(_COLUMNS, table)
    sources = {}
    for column in columns:
        source = column if column in present else _FORMER_NAMES.get((table, column))
        if source is not None and source in present:
            sources[column] = source
    # The counter of ids is kept, so that none is used twice, not even that of a pruned task.
    return f"""
        ALTER TABLE {table} RENAME TO old_{table};
        {definition};
        INSERT INTO {table} ({", ".join(sources)})
            SELECT {", ".join(sources.values())} FROM old_{table};
        DELETE FROM sqlite_sequence WHERE name = '{table}';
        UPDATE sqlite_sequence SET name = '{table}' WHERE name = 'old_{table}';
        DROP TABLE old_{table};"""


def _read(pattern: str) -> str:
    return "".join(file.read_text(encoding="utf-8") for file in sorted(_HERE.glob(pattern)))
