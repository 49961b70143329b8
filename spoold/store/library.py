"""What the store needs of the SQLite library that Python was built with."""

import sqlite3
from contextlib import closing


def missing_features() -> list[str]:
    """Return what this host's SQLite lacks, each in a few words."""
    if sqlite3.sqlite_version_info < (3, 34):
        return [f"SQLite 3.34 or newer (Python uses {sqlite3.sqlite_version})"]
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT value FROM json_each('[]')")
        except sqlite3.OperationalError:
            return ["SQLite's JSON functions"]
    return []
