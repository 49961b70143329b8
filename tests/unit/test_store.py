import sqlite3

import pytest

from spoold.model.launch import Result
from spoold.model.task import Attempt, State, Task
from spoold.store import expiry, tasks
from spoold.store.history import History
from spoold.store.ledger import Ledger
from tests.rigs import store

NOW = 1e9


def ledger_at(root):
    ledger = Ledger(store.open_state(root), lambda event: None)
    ledger.db.run("PRAGMA synchronous = OFF")
    return ledger


@pytest.mark.parametrize(("table", "record"), [("tasks", Task), ("attempts", Attempt)])
def test_the_columns_are_the_models_fields(tmp_path, table, record):
    columns = store.open_state(tmp_path).column("SELECT name FROM pragma_table_info(?)", table)
    assert tuple(columns) == tuple(name.replace("handle", "seat") for name in record._fields)


def test_the_store_itself_refuses_an_illegal_change_of_state(tmp_path):
    ledger = ledger_at(tmp_path)
    with pytest.raises(sqlite3.IntegrityError, match="illegal"), ledger.db.transaction():
        task = ledger.accept(store.proposal(NOW))
        ledger.rows.end(task, (State.SUCCEEDED, None), NOW)


def test_a_skip_passes_down_a_chain_of_any_length(tmp_path):
    ledger = ledger_at(tmp_path)
    with ledger.db.transaction():
        first = last = ledger.accept(store.proposal(NOW))
        for _ in range(2000):
            last = ledger.accept(store.proposal(NOW), [last.id])
        ledger.cancel(first, NOW)
    assert tasks.get(ledger.db, last.id).state == State.SKIPPED


def steps_of_a_working_day(root, backlog):
    """How many steps SQLite's machine takes, beside a backlog and a history of every kind."""
    ledger = ledger_at(root)
    db, history = ledger.db, History(ledger.db, 0)
    with db.transaction():
        blocker = ledger.accept(store.proposal(NOW, delay=1e6))
        lines = b":\n" * backlog
        ledger.accept(store.proposal(NOW, lines + b"wait\n" + lines, "big.tasks", priority=1))
        for number in range(backlog):
            ledger.accept(store.proposal(NOW, priority=-number, weight=2, unique=str(number)))
            ledger.accept(store.proposal(NOW, delay=1e6 + number))
            ledger.accept(store.proposal(NOW), [blocker.id])
            old = ledger.accept(store.proposal(NOW))
            ledger.finish(
                store.start(ledger, old, 1, NOW), Result("exit", exit_code=number % 2), NOW
            )
        while ledger.holds.advance(NOW) == NOW:
            pass

    steps = []
    db._connection.set_progress_handler(lambda: steps.append(1), 1)
    with db.transaction():
        ledger = Ledger(db, lambda event: None)
        urgent = ledger.accept(store.proposal(NOW, priority=2, unique="new", delay=1))
        ledger.accept(store.proposal(NOW, priority=2), [urgent.id])
        for _ in range(5):
            ledger.holds.advance(NOW + 2)
            (task,) = ledger.ready("default", 1)
            ledger.finish(store.start(ledger, task, 1, NOW), Result("exit", exit_code=0), NOW)
        assert task.batch
    history.tallies(), history.running(), history.slots_taken(), history.recent_failures(10)
    history.matching("job.sh"), history.age_of_oldest_queued("default"), history.last_id()
    expiry.expired(db, "default", NOW - 1, ())
    return len(steps)


def test_no_step_of_scheduling_or_status_scans_the_backlog(tmp_path):
    small, large = (steps_of_a_working_day(tmp_path / str(size), size) for size in (30, 3000))
    assert large < small * 1.1
