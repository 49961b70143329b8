"""Which failures each session has been told of, so that it hears of each once."""

import json
from collections.abc import Collection

from spoold.store.database import Database

# For a query on `tasks`, whose first parameter is the session.
NOT_TOLD = """NOT EXISTS (SELECT 1 FROM told
    WHERE task = tasks.id AND session = ?1 AND told.attempts = tasks.attempts)"""


def add(db: Database, session: str, ids: Collection[int], visible: str) -> None:
    """Note these tasks, of those that meet the SQL condition `visible`."""
    db.run(
        "INSERT OR REPLACE INTO told SELECT tasks.id, ?, attempts"
        f" FROM json_each(?) CROSS JOIN tasks ON tasks.id = value WHERE {visible}",
        *(session, json.dumps(list(ids))),
    )
