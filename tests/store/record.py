"""Store a state of the current format for test_migrations.py. Run it once for each new format."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from spoold.store.migrations import VERSION
from tests.rigs.daemon import Daemon
from tests.rigs.waiting import until

TARGET = Path(__file__).parent / "states" / str(VERSION)


def live_a_little(daemon):
    daemon.start("slots = 2")
    daemon.drop("done.sh", "echo café")
    daemon.drop("failed.sh", "echo oops >&2; exit 3")
    daemon.wait(status=1)
    daemon.drop("running.sh", "until [ -e $SPOOLD_ROOT/go ]; do sleep 0.1; done")
    daemon.until_count("running", 1)
    daemon.run("slots", 5)
    daemon.run("pause")
    daemon.drop("waiting.sh", "# spoold: env=COLOUR=green after=running.sh\necho $COLOUR")
    daemon.drop("stages.tasks", "echo one\nwait\necho two")
    daemon.until_count("queued", 3)
    daemon.kill()
    (daemon.root / "go").touch()  # so one result lies in its handle, unrecorded
    until(lambda: not daemon.processes("spoold-runner"))


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        stamps = [
            (n, db.execute(f"PRAGMA {n}").fetchone()[0]) for n in ("application_id", "user_version")
        ]
        rows = [row.replace(",Inf", ",1e999") for row in db.iterdump()]  # SQL has no such word
        return "\n".join([*(f"PRAGMA {name} = {value};" for name, value in stamps), *rows, ""])


os.umask(0o022)
with tempfile.TemporaryDirectory() as root:
    daemon = Daemon(root)
    try:
        live_a_little(daemon)
    finally:
        daemon.clean_up()
    passing = shutil.ignore_patterns("spoold.db*", "*.sock", "daemon.*", "*.log", "work", "growing")
    shutil.copytree(daemon.state, TARGET, ignore=passing)
    (TARGET / "spoold.sql").write_text(dump(daemon.paths.database))
