"""Every stored state opens whole. One that cannot be opened is left as it is."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from spoold.errors import BadState
from spoold.store import alerts, migrations, outputs, tasks
from spoold.store.history import History
from tests.rigs import store

STATES = Path(__file__).parent / "states"


def restore(daemon, version):
    """Each folder is a state as that format's daemon left it, with the database as its dump."""
    shutil.copytree(STATES / str(version), daemon.state)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        db.executescript((daemon.state / "spoold.sql").read_text())
        db.execute("UPDATE tasks SET uid = ?1, submitter = ?1", [os.getuid()])
        db.execute("UPDATE tallies SET uid = ?1, submitter = ?1", [os.getuid()])
        db.commit()


def schema(db):
    return {(name, " ".join(sql.split())) for name, sql in db.rows(SCHEMA)}


SCHEMA = "SELECT name, coalesce(sql, '') FROM sqlite_schema"


@pytest.mark.parametrize("version", sorted(int(path.name) for path in STATES.iterdir()))
def test_a_stored_state_opens_whole_and_its_work_goes_on(daemon, tmp_path, version):
    restore(daemon, version)
    daemon.start('keep = "36500d"\nslots = 2')
    assert daemon.show("failed.sh")["stderr"] == ["oops"]
    assert daemon.log("done.sh") == "café\n"
    assert daemon.show("waiting.sh")["waiting"] == 'queue "default" is paused'
    assert daemon.json("status")["queues"][0]["slots"] == 5

    daemon.run("resume")
    daemon.wait("waiting.sh", "stages.tasks", "running.sh")
    assert (daemon.log("waiting.sh"), daemon.log("stages.tasks")) == ("green\n", "one\ntwo\n")
    assert [each["state"] for each in daemon.show("running.sh")["history"]] == ["succeeded"]
    daemon.stop()
    assert schema(store.open_state(daemon.root)) == schema(store.open_state(tmp_path))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("it was to run after task 1 (x) has the same unique key), which ended as failed", "after"),
        ("task 1 (it was to run after) has the same unique key", "unique"),
        ("batch 1 (dumps) is still running", "overlap"),
        ("stage 1 did not succeed", "stage"),
    ],
)
def test_a_task_that_was_skipped_before_the_upgrade_gets_its_cause(daemon, version, reason, cause):
    restore(daemon, version)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        db.execute("UPDATE tasks SET state = 'skipped', reason = ? WHERE id = 2", [reason])
        db.commit()
    assert tasks.get(store.open_state(daemon.root), 2).skipped_for == cause


def test_output_that_was_lost_before_the_upgrade_keeps_its_cause(daemon):
    restore(daemon, 2)
    notes = {
        1: "some of its output could not be kept: No space left; what it saved is in /x",
        2: "a remark; only the head and the tail of its output are kept: the disk is nearly full",
    }
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        db.executemany("UPDATE attempts SET note = ?2 WHERE task = ?1", notes.items())
        db.commit()
    db = store.open_state(daemon.root)
    assert outputs.fate(db, 1, 1) == ("No space left", None, None)
    assert outputs.fate(db, 2, 1) == (None, "the disk is nearly full", None)


def test_mail_that_was_unsent_before_the_upgrade_is_still_to_be_sent(daemon):
    restore(daemon, 2)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        db.executemany(
            "INSERT INTO letters VALUES (NULL, 0, ?, 1e9, 'subject', 'body', ?, ?)",
            [("unsent", None, None), ("held", 2, None), ("sending", None, -7)],
        )
        db.commit()
    db = store.open_state(daemon.root)
    assert alerts.unsent(db, (0, "unsent"), 9) == [("subject", "body")]
    assert (alerts.tasks_with_held_mail(db), alerts.in_transit(db)) == ([2], {-7: (0, "sending")})


def test_a_failure_that_a_session_saw_before_the_upgrade_is_not_reported_to_it_again(daemon):
    restore(daemon, 2)
    history = History(store.open_state(daemon.root), 0)
    assert history.unacknowledged("0:1583@681310", 0, None, [os.getuid()], {}) == []
    assert history.unacknowledged("another", 0, None, [os.getuid()], {}) == [2]


def test_an_upgrade_that_fails_half_way_changes_nothing(daemon):
    restore(daemon, 1)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        db.execute("CREATE TABLE old_alerts (x)")  # which the upgrade wants for itself
        before = list(db.iterdump())
    with pytest.raises(BadState):
        store.open_state(daemon.root)
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        assert list(db.iterdump()) == before


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {migrations.VERSION + 1}")


def make_foreign(path):
    path.write_bytes(b"")
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")


def scramble_tasks(path):
    with closing(sqlite3.connect(path)) as db:
        page = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'tallies'").fetchone()[0]
    with open(path, "r+b") as file:
        file.seek((page - 1) * int.from_bytes(path.read_bytes()[16:18]))
        file.write(b"\xff" * 100)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (make_newer, "Install the newer spoold"),
        (make_foreign, "not spoold's"),
        (scramble_tasks, "Restore"),
        (lambda path: path.write_bytes(b"garbage " * 1000), "Restore"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "Restore"),
        (lambda path: path.write_bytes(b""), "it is empty"),
    ],
    ids=["newer", "foreign", "scrambled", "garbage", "cut-short", "empty"],
)
def test_a_damaged_or_newer_state_is_refused_and_left_as_it_is(daemon, harm, words):
    daemon.start().wait(daemon.submit("echo kept"))
    daemon.stop()
    database = Path(daemon.paths.database)
    harm(database)
    before, dropped = database.read_bytes(), daemon.drop("job.sh", ":")

    for command in ("serve", "status", "check"):
        assert words in daemon.run(command, status=65).stderr
    assert database.read_bytes() == before
    assert dropped.exists()

    daemon.state.rename(daemon.root / "aside")  # as the message says
    daemon.start().wait("job.sh")


def test_a_state_that_lost_its_database_does_not_hand_out_old_output(daemon):
    daemon.start().wait(daemon.submit("echo secret"))
    daemon.stop()
    Path(daemon.paths.database).unlink()
    assert "it is missing" in daemon.run("serve", status=65).stderr
