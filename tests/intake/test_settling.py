"""How long a file must stay unchanged, and what becomes of one that is replaced meanwhile."""

import os
import signal
import time
from unittest.mock import Mock

import pytest

from spoold.config import reader
from spoold.intake.context import SpoolDir
from spoold.intake.settling import REPLACED, Settling
from spoold.store import claims, migrations
from spoold.system import mounts
from tests.guard.writers import guard_of, is_idle, rejected, stall
from tests.rigs.tracer import Step, Tracer
from tests.rigs.waiting import until

HANDLER = "handler = 'cat \"$1\"'\n"
MARKER = HANDLER + "marker = '.ok'\n"


@pytest.mark.parametrize(
    ("top", "own", "how", "seconds"),
    [
        ("", "", "written", 0.2),
        ("", HANDLER, "renamed", 0.2),
        ("", HANDLER, "renamed empty", 0.2),
        ("", MARKER, "written empty", 0.2),
        ("", HANDLER, "written", 5),
        ("", HANDLER, "written empty", 60),
        ("", "", "written shared", 60),
        ("", HANDLER, "renamed shared", 60),
        ("", MARKER, "written shared", 0.2),
        ("settle = 9", HANDLER + "settle = 0", "written empty shared", 0),
        ("", HANDLER + "settle = 9", "renamed", 9),
        ("settle = 1", HANDLER, "written", 5),
        ("settle = 1", HANDLER, "renamed", 1),
        ("settle = 1", "", "written shared", 60),
    ],
)
def test_settle_depends_on_how_a_file_came(daemon, monkeypatch, top, own, how, seconds):
    daemon.configure(f"{top}\n[queues.q]\n{own}")
    monkeypatch.setattr(mounts, "is_shared", lambda _: "shared" in how)
    (path := daemon.scratch / "file").write_text("" if "empty" in how else "text")
    context, queue = Mock(), reader.read(daemon.paths).queues["q"]
    spool = SpoolDir(queue, -1, path.stat().st_dev, context, Mock())
    file = spool.settling.see("", "file", path.stat())
    file.is_renamed = "renamed" in how
    spool.settle([file])
    assert context.loop.call_later.call_args.args[0] == seconds


def rename_in(daemon, content, name="export.csv"):
    (daemon.spool / f"{name}.part").write_text(content)
    (daemon.spool / f"{name}.part").rename(daemon.spool / name)


def arriving(daemon):
    return daemon.json("status")["queues"][0]["arriving"]


def test_what_is_renamed_into_place_is_taken_long_before_what_is_written_there(daemon):
    daemon.start(HANDLER)
    daemon.drop("scan.pdf", "")
    with open(draft := daemon.spool / "emptied.part", "w"):  # so it is not taken in between
        draft.rename(daemon.spool / "emptied.csv")
        daemon.drop("emptied.csv", "")
    for number in (1, 2, 3):
        rename_in(daemon, str(number))
        daemon.until_count("succeeded", number)
    assert [daemon.log(number) for number in (1, 2, 3)] == ["1", "2", "3"]
    assert sorted(arriving(daemon)) == ["emptied.csv", "scan.pdf"]
    for name in arriving(daemon):
        (daemon.spool / name).unlink()
    until(lambda: not arriving(daemon))
    daemon.wait()


@pytest.mark.parametrize("first", ["found by a scan", "seen to come", "unseen"])
def test_a_file_that_another_is_renamed_over_is_a_rejected_task(daemon, first):
    daemon.spool.mkdir()
    if first == "found by a scan":
        rename_in(daemon, "1")
    daemon.start(HANDLER + "settle = '1h'")
    if first == "seen to come":
        rename_in(daemon, "1")
        assert arriving(daemon) == ["export.csv"]
    daemon.process.send_signal(signal.SIGSTOP)
    for content in "123" if first == "unseen" else "23":
        rename_in(daemon, content)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.until_count("rejected", 2)
    assert "another file took its name" in daemon.run("show", 1).stdout
    daemon.configure(HANDLER + "settle = 0.01")
    daemon.restart()
    daemon.wait(status=1)
    assert len(daemon.tasks()) == 3 and daemon.log(3) == "3"


def move_in(daemon, *paths):
    for path in paths:
        (daemon.scratch / "upload").write_text("data")
        (daemon.scratch / "upload").rename(daemon.spool / path)


def test_renames_that_the_kernel_reports_as_one_are_each_counted(daemon):
    daemon.start(HANDLER + "settle = 0.01").process.send_signal(signal.SIGSTOP)
    stall(guard := guard_of(daemon))
    move_in(daemon, "x.csv", "x.csv", "x.csv")
    os.kill(guard, signal.SIGCONT)
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait(status=1)
    assert rejected(daemon) == ["x.csv", "x.csv"] and len(daemon.tasks()) == 3


def test_a_file_that_is_replaced_while_the_daemon_is_dead_is_a_rejected_task(daemon):
    for directory in ("old", "done"):
        (daemon.spool / directory).mkdir(parents=True)
    paths = ["x.csv", "old/x.csv", "done/x.csv", "unwanted.log"]
    move_in(daemon, *paths)
    keys = HANDLER + "match = '*.csv'\ndone = 'done'\n"
    daemon.start(keys + "settle = '1h'").kill()
    (daemon.spool / "new").mkdir()
    move_in(daemon, "new/x.csv", *paths)
    until(lambda: [*daemon.spool.glob(".spoold-lost-*.log")])
    until(lambda: is_idle(guard_of(daemon)))  # it may watch `new` only after that record
    move_in(daemon, "new/x.csv")
    daemon.start(keys + "settle = 0.01").wait(status=1)
    assert sorted(rejected(daemon)) == ["new/x.csv", "old/x.csv", "x.csv"]
    assert not [*daemon.spool.rglob(".spoold-lost-*")]


def test_uploads_during_a_lapse_of_the_guard_are_reported_once(daemon):
    daemon.start(HANDLER + "settle = 0.01").process.send_signal(signal.SIGSTOP)
    os.kill(guard_of(daemon), signal.SIGKILL)
    move_in(daemon, "x.csv", "x.csv", "y.csv")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.until_count("rejected", 1)
    assert "uploads may have been lost" in daemon.wait(status=1).stderr
    assert rejected(daemon) == ["lost-uploads"]


def test_a_file_that_is_removed_to_make_way_for_another_is_a_rejected_task(daemon):
    daemon.start(HANDLER + "settle = 0.01").process.send_signal(signal.SIGSTOP)
    for content in "123":
        daemon.drop("export.csv", content).unlink()  # as by install and tar
    daemon.drop("export.csv", "4")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait(status=1)
    assert rejected(daemon) == 3 * ["export.csv"] and len(daemon.tasks()) == 4


@pytest.mark.rig
def test_a_loss_is_reported_once_if_the_daemon_dies_just_after_the_commit(daemon):
    daemon.start(HANDLER + "settle = '1h'")
    with Tracer(daemon.process.pid, "fdatasync", halt=Step("fdatasync", 1)) as tracer:
        move_in(daemon, "x.csv", "x.csv")
        until(tracer.halted)
    daemon.kill()
    assert [*daemon.spool.glob(".spoold-lost-*")]
    daemon.start(HANDLER + "settle = 0.01").wait(status=1)
    assert rejected(daemon) == ["x.csv"] and not [*daemon.spool.glob(".spoold-lost-*")]


def test_a_file_that_is_written_again_or_withdrawn_first_is_not_rejected(daemon):
    daemon.start(HANDLER + "settle = 0.01").process.send_signal(signal.SIGSTOP)
    daemon.drop("export.csv", "withdrawn").unlink()
    until(lambda: is_idle(guard_of(daemon)))  # it counts from when it sees the removal
    time.sleep(1)  # a name that is back at once was overwritten
    rename_in(daemon, "half")
    daemon.drop("export.csv", "whole")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait()
    assert len(daemon.tasks()) == 1 and daemon.log(1) == "whole"
    assert "export.csv.part" not in daemon.run("status").stdout


def test_the_litter_of_desktops_and_file_servers_is_left_alone(daemon):
    folders = ["@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information"]
    litter = ["Thumbs.db", "in/Desktop.ini", ".nfs0000000000a1b2c300000001"]
    daemon.start(HANDLER + "settle = 0.01\nmatch = ['*', '.nfs*']")
    for path in [*litter, *(f"{folder}/a.csv" for folder in folders), "in/real.csv"]:
        (daemon.spool / path).parent.mkdir(exist_ok=True)
        daemon.drop(path, "data")
    daemon.wait()
    assert daemon.states() == {"in/real.csv": "succeeded"}


def test_where_no_event_comes_a_new_inode_shows_a_replacement(tmp_path):
    settling = Settling(Mock(), compares_inodes=True)
    for name in ("first", "first", "second"):
        (tmp_path / name).touch()
        settling.see("", "export.csv", (tmp_path / name).stat())
    assert [file.folder for file in settling.by_name["export.csv"]] == ["", REPLACED]


def test_what_nfs_leaves_of_a_deleted_script_is_neither_run_nor_a_trouble(daemon):
    daemon.start().stop()
    state_id = claims.state_id(migrations.open_to_read(daemon.paths))
    (folder := daemon.spool / f".spoold-{state_id}-{'b' * 12}").mkdir(0o700)
    (folder / ".nfs0000000000a1b2c300000001").write_text(daemon.mark("ran"))
    daemon.start().wait()
    assert daemon.tasks() == [] and daemon.json("status")["troubles"] == []
