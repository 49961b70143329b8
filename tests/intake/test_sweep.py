"""A claimed file is an unfinished task's, or is put away and reported, whatever has changed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


class Site:
    """A paused hot folder with one queued upload, `in/a.csv`."""

    def __init__(self, daemon, *, is_open=False):
        self.daemon, self.spool = daemon, daemon.root / "up"
        self.spool.mkdir()
        self.spool.chmod(0o777 if is_open else 0o700)  # if it is open, claims lie above it
        (daemon.root / "other").mkdir()
        self.user = "user = 'root'" if is_open else ""
        daemon.start(self.config()).run("pause", "hot")
        self.upload("in/a.csv")
        assert self.claimed().is_relative_to(self.spool) != is_open

    def config(self, name="hot", *, has_handler=True):
        daemon = self.daemon
        hook = daemon.mark("alert:$SPOOLD_TASK_NAME")
        handler = f"""handler = '''{daemon.mark('$(cat "$1")')}'''""" if has_handler else ""
        other = f"[queues.other]\nspool = '{daemon.root}/other'\nhandler = ':'\n"
        own = f"[queues.{name}]\nspool = '{self.spool}'\nsettle = 0.01\n{self.user}\n{handler}"
        return f"on_failure = '{hook}'\n{other}{own if name else ''}"

    def upload(self, name):
        (self.spool / name).parent.mkdir(exist_ok=True)
        (self.spool / name).write_text(name)
        until(lambda: name in self.daemon.states())

    def claimed(self):
        (path,) = self.daemon.root.rglob("a.csv")
        return path

    def ends_in(self, directory, task=1, name="a.csv"):
        """Wait until the upload lies there alone, as `show` says, and no claim folder is left."""
        until(lambda: not any(".spoold-" in top for top, _, _ in os.walk(self.daemon.root)))
        (path,) = self.daemon.root.rglob(name)
        assert path.is_relative_to(directory)
        until(lambda: self.daemon.show(task)["file"] == str(path))


both_places = pytest.mark.parametrize(
    "is_open", [False, pytest.param(True, marks=pytest.mark.root)], ids=["within", "above"]
)


@pytest.mark.parametrize("how", ["while stopped", "while running", "not in the config"])
def test_a_queued_upload_runs_after_its_spool_is_moved(daemon, how):
    site = Site(daemon)
    if how == "while stopped":
        daemon.stop()
    moved = site.spool.rename(daemon.root / "moved")
    if how == "not in the config":
        until(lambda: daemon.show(1)["file"])
    else:
        site.spool = moved
        daemon.start(site.config()) if how == "while stopped" else daemon.reload(site.config())
    daemon.run("resume", "hot")
    daemon.wait()
    site.ends_in(site.spool / ".done/in")
    assert daemon.trace() == ["in/a.csv"]


@both_places
def test_the_upload_of_a_renamed_queue_goes_to_failed_with_an_alert(daemon, is_open):
    site = Site(daemon, is_open=is_open)
    daemon.reload(site.config("renamed"))
    site.ends_in(site.spool / ".failed/in")
    daemon.until_marked(f"alert:{site.spool}/.failed")
    assert daemon.states() == {"in/a.csv": "cancelled"}


def test_an_upload_whose_spool_is_moved_unseen_is_found_once_the_config_names_it(daemon):
    site = Site(daemon)
    daemon.stop()
    site.spool = site.spool.rename(daemon.root / "moved")
    daemon.start()
    until(lambda: "If the spool was moved" in daemon.journal())
    daemon.reload(site.config())
    site.ends_in(site.spool / ".failed/in")


def test_a_sweep_that_comes_before_a_move_is_noticed_skips_no_task(daemon):
    site = Site(daemon)
    site.spool.rename(daemon.root / "moved")
    (daemon.root / "other").rename(daemon.root / "gone")
    daemon.run("wait", "--queue", "other")  # which opens that spool anew, and so asks for a sweep
    until(lambda: daemon.show(1)["file"])
    assert daemon.states() == {"in/a.csv": "queued"}


@pytest.mark.parametrize("removed", ["queue", "handler"])
def test_an_upload_is_put_away_with_an_alert_once_its_hot_folder_is_gone(daemon, removed):
    site = Site(daemon)
    daemon.configure(site.config("" if removed == "queue" else "hot", has_handler=False))
    daemon.restart()
    daemon.run("cancel", 1)
    site.ends_in(site.spool / ".failed")
    daemon.until_marked(f"alert:{site.spool}/.failed")
    daemon.reload(site.config())
    daemon.run("resume", "hot")
    daemon.run("retry", 1)
    daemon.wait(1)
    site.ends_in(site.spool / ".done/in")


@both_places
@pytest.mark.parametrize("release", ["this", "0.2.0"])
def test_an_upload_whose_state_is_removed_is_rejected_and_not_run(daemon, is_open, release):
    site = Site(daemon, is_open=is_open)
    daemon.stop()
    shutil.rmtree(daemon.state)
    if release == "0.2.0":
        (folder := site.claimed().parents[1]).rename(folder.with_name(f".spoold-{'a' * 12}-files"))
    daemon.start().wait(status=1)
    site.ends_in(site.spool / ".failed")
    until(lambda: daemon.trace() == ["alert:a.csv"])
    assert daemon.states() == {"a.csv": "rejected"}


def test_a_restored_state_runs_no_upload_again_and_strands_none(daemon):
    site = Site(daemon)
    folder = site.claimed().parents[1]
    daemon.stop()
    subprocess.run(["cp", "-a", daemon.state, backup := daemon.root / "backup"], check=True)
    daemon.start().run("resume", "hot")
    daemon.wait()
    daemon.run("pause", "hot")
    site.upload("b.csv")
    daemon.stop()
    shutil.rmtree(daemon.state)
    backup.rename(daemon.state)
    daemon.start().run("resume", "hot")
    daemon.wait(status=1)
    assert daemon.states() == {"in/a.csv": "skipped", "b.csv": "rejected"}
    site.ends_in(site.spool / ".failed", "b.csv", "b.csv")
    daemon.until_marked("alert:b.csv", f"alert:{folder}")
    assert len(daemon.trace()) == 3 and daemon.trace()[0] == "in/a.csv"
    assert "deleted" not in daemon.run("show", 1).stdout


def test_the_uploads_of_another_daemon_are_reported_only_if_it_is_down_and_never_moved(make_daemon):
    site, second = Site(first := make_daemon()), make_daemon()
    config = f"on_failure = '{second.mark('alert')}'\nspool = '{site.spool}'\nhandler = ':'"
    second.start(config).wait()
    assert second.json("status")["troubles"] == []
    first.stop()
    second.run("reload", status=None)
    second.until_marked("alert")
    first.start().run("resume", "hot")
    first.wait()
    assert first.trace() == ["in/a.csv"] and second.tasks() == []


def test_a_script_that_a_lost_state_had_claimed_is_rejected_and_not_run(daemon):
    (folder := daemon.spool / f".spoold-{'a' * 12}-{'b' * 12}").mkdir(0o700, parents=True)
    (folder / "job.sh").write_text(daemon.mark("ran"))
    daemon.start().wait(status=1)
    kept = Path(daemon.show("job.sh")["reason"].rpartition(" ")[2])
    assert kept.read_text() == daemon.mark("ran") and daemon.trace() == []
    assert os.listdir(daemon.spool) == [".rejected"]


def test_show_does_not_blame_the_handler_for_a_file_that_was_removed_from_failed(daemon):
    daemon.start("handler = 'false'\nsettle = 0.01").drop("a.csv", "1")
    daemon.wait(status=1)
    shutil.rmtree(daemon.spool / ".failed")
    assert f"no longer at {daemon.spool}/.failed/a.csv" in daemon.run("show", 1).stdout
    daemon.drop("a.csv", "2")  # which takes its place there
    daemon.until_count("failed", 2)
    assert daemon.show(1)["file"] is None and "its handler" not in daemon.run("show", 1).stdout


def test_more_stray_uploads_than_one_piece_of_the_sweep_are_all_put_away(daemon):
    folder = daemon.spool / f".spoold-{'a' * 12}-files"
    folder.mkdir(0o700, parents=True)
    for number in range(450):
        (folder / str(number)).mkdir()
        (folder / str(number) / "a.csv").touch()
    daemon.start("handler = ':'")
    until(lambda: not folder.exists())
    assert len([*(daemon.spool / ".failed").rglob("*.csv")]) == 450
