import sqlite3

import pytest

from spoold.model.task import Attempt, State, Task
from tests.rigs import store

NOW = 1e9


@pytest.mark.parametrize(("table", "record"), [("tasks", Task), ("attempts", Attempt)])
def test_the_columns_are_the_models_fields(tmp_path, table, record):
    columns = store.open_state(tmp_path).column("SELECT name FROM pragma_table_info(?)", table)
    assert tuple(columns) == record._fields


def test_the_store_itself_refuses_an_illegal_change_of_state(tmp_path):
    scheduler = store.open_scheduler(tmp_path)
    with pytest.raises(sqlite3.IntegrityError, match="illegal"), scheduler.db.transaction():
        task = scheduler.accept(store.proposal(NOW))
        scheduler.ledger.end(task, State.SUCCEEDED, None, NOW)
