"""In a queue with a handler, each dropped file is handed to a command once, and then moved on."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rigs.waiting import until

pytestmark = pytest.mark.slow

COPY = 'cat "$1"'
FAIL_ON_BAD = 'cat "$1"; ! grep -q bad "$1"'


def config(handler=COPY, rest="", settle="20ms"):
    return f"handler = '''{handler}'''\nsettle = '{settle}'\n{rest}"


def put(top, path, content="data"):
    (top / path).parent.mkdir(parents=True, exist_ok=True)
    (top / path).write_bytes(os.fsencode(content))
    return top / path


def files(top):
    """The content of every file below a directory, by its path."""
    found = (path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(top)): path.read_text() for path in found}


def left_alone(daemon):
    listed = daemon.json("status")["queues"][0]["left_alone"]
    return {each["name"]: each["reason"] for each in listed}


@pytest.fixture
def elsewhere(daemon):
    """A directory on another file system than the spool."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert os.stat(directory).st_dev != daemon.root.stat().st_dev
        yield Path(directory)


def test_a_file_is_data_whatever_its_name_or_content(daemon):
    daemon.start(config('printf "%s " "${1##*/}"; cat "$1"'))
    contents = {
        "report.csv": f"#!/bin/sh\r\n# spoold: timeuot=1\n{daemon.mark('ran')}",
        "work.tasks": daemon.mark("ran"),
        "a/b/c/deep.bak": "\ufeff\0",
        "-rf $(touch x) 'a\nb'.txt": "odd",
        "\udcff.bin": "x" * 1024,
        "empty": "",
    }
    for path, content in contents.items():
        put(daemon.spool, path, content)
    daemon.wait()
    for path, content in contents.items():
        log = daemon.run("log", "--", path, text=False).stdout
        assert log == os.fsencode(f"{os.path.basename(path)} {content}")
        assert (daemon.spool / ".done" / path).read_bytes() == os.fsencode(content)
    assert daemon.trace() == [] and len(daemon.tasks()) == len(contents)
    assert daemon.show("a/b/c/deep.bak")["file"] == f"{daemon.spool}/.done/a/b/c/deep.bak"
    until(lambda: sorted(os.listdir(daemon.spool)) == [".done", "a"])
    assert (daemon.spool / "a/b/c").is_dir()


def test_a_huge_file_is_renamed_and_never_read(daemon):
    daemon.start(config('stat -c "%i %s" "$1"', "done = 'delete'"))
    with open(daemon.scratch / "film", "wb") as file:
        file.truncate(50 << 30)
    inode = (daemon.scratch / "film").stat().st_ino
    (daemon.scratch / "film").rename(daemon.spool / "film")
    daemon.wait("film")
    assert daemon.log("film") == f"{inode} {50 << 30}\n"
    until(lambda: not os.listdir(daemon.spool))
    assert daemon.show("film")["file"] is None


def test_status_says_what_is_arriving_and_what_is_left_alone(daemon):
    daemon.start(config(rest="match = ['*.csv', 'logs/*.tmp']"))
    for path in ("a.txt", "in/.b.csv", "c.csv.part", ".hidden/d.csv", "E.CSV", "logs/f.tmp"):
        put(daemon.spool, path)
    put(daemon.scratch, "outside/secret.csv")
    (daemon.spool / "link.csv").symlink_to(daemon.scratch / "outside/secret.csv")
    (daemon.spool / "linked.csv").symlink_to(daemon.scratch / "outside")
    os.mkfifo(daemon.spool / "fifo.csv")
    with open(daemon.spool / "in/slow.csv", "w") as slow:
        daemon.wait("E.CSV", "logs/f.tmp")
        assert daemon.json("status")["queues"][0]["arriving"] == ["in/slow.csv"]
        slow.write("whole")
    daemon.wait()
    assert daemon.log("in/slow.csv") == "whole" and len(daemon.tasks()) == 3
    ignored = {"a.txt", "in/.b.csv", "c.csv.part", ".hidden", "link.csv", "linked.csv", "fifo.csv"}
    assert left_alone(daemon).keys() == ignored
    (daemon.spool / "a.txt").unlink()
    (daemon.spool / ".hidden").rename(daemon.spool / "shown")
    daemon.wait("shown/d.csv")
    assert left_alone(daemon).keys() == ignored - {"a.txt", ".hidden"}


def test_a_file_waits_for_its_marker_and_both_travel_together(daemon):
    daemon.start(
        config('cat "$1" "$1.ok"; [ -e ~/go ]'.replace("~", str(daemon.scratch)), "marker = '.ok'")
    )
    put(daemon.spool, "in/a.csv", "half")
    assert "marker is not there" in left_alone(daemon)["in/a.csv"]
    put(daemon.spool, "in/a.csv", "whole ")
    put(daemon.spool, "in/a.csv.ok", "sum")
    daemon.wait("in/a.csv", status=1)
    assert files(daemon.spool) == {".failed/in/a.csv": "whole ", ".failed/in/a.csv.ok": "sum"}
    daemon.open("go")
    daemon.run("retry", "in/a.csv")
    daemon.wait("in/a.csv")
    assert daemon.log("in/a.csv") == "whole sum"
    assert files(daemon.spool) == {".done/in/a.csv": "whole ", ".done/in/a.csv.ok": "sum"}


def test_no_file_is_ever_replaced(daemon):
    daemon.start(config(rest="done = 'archive'"))
    daemon.run("pause")
    for number in (1, 2, 3):
        put(daemon.spool, "a.csv", str(number))
        daemon.until_count("queued", number)
    daemon.run("resume")
    daemon.wait()
    (daemon.spool / "a.csv").mkdir()  # where `archive` has a file
    put(daemon.spool, "a.csv/b", "4")
    daemon.wait("a.csv/b")
    places = [Path(daemon.show(number)["file"]) for number in (1, 2, 3, 4)]
    assert [place.read_text() for place in places] == list("1234")
    assert all(place.is_relative_to(daemon.spool / "archive") for place in places)
    assert len(daemon.tasks()) == len(files(daemon.spool)) == 4


@pytest.mark.parametrize("is_far", [False, True], ids=["same-file-system", "another"])
def test_a_retry_takes_the_file_back_and_uses_the_mended_handler(daemon, elsewhere, is_far):
    top = elsewhere if is_far else daemon.scratch.parent / "out"
    places = f"done = '{top}/good'\nfailed = '{top}/bad'"
    daemon.start(config(FAIL_ON_BAD, places))
    for path, content in {"x/a": "good", "x/b": "bad", "x/c": "bad too"}.items():
        os.utime(put(daemon.spool, path, content), (1e9, 1e9))
    daemon.wait(status=1)
    until(lambda: not files(daemon.spool))
    assert files(top) == {"good/x/a": "good", "bad/x/b": "bad", "bad/x/c": "bad too"}
    assert (top / "bad/x/b").stat().st_mtime == 1e9

    daemon.reload(config(COPY, places))
    (top / "bad/x/c").unlink()
    daemon.run("retry", "x/b", "x/c")
    daemon.wait("x/b")
    assert f"its file is no longer at {top}/bad/x/c" in daemon.wait("x/c", status=1).stderr
    until(lambda: os.listdir(daemon.spool) == ["x"])
    assert files(top) == {"good/x/a": "good", "good/x/b": "bad"}


def test_a_file_stays_claimed_between_attempts_and_is_kept_if_cancelled(daemon):
    second_time = 'cat "$1"; [ $SPOOLD_ATTEMPT = 2 ]'
    daemon.start(config(second_time, "retries = 1\nretry_delay = '10ms'\ndone = 'delete'"))
    put(daemon.spool, "twice")
    daemon.wait("twice")
    daemon.run("pause")
    put(daemon.spool, "unwanted")
    daemon.run("cancel", "unwanted")
    until(lambda: files(daemon.spool) == {".failed/unwanted": "data"})


def test_an_upload_is_a_run_of_the_job_that_has_its_name(daemon):
    daemon.start(config(rest='[jobs."in/daily.csv"]\nexpect = "1h"'))
    put(daemon.spool, "in/daily.csv")
    daemon.wait("in/daily.csv")
    (job,) = daemon.json("jobs")
    assert (job["name"], job["last_state"], job["overdue"]) == ("in/daily.csv", "succeeded", False)


def test_what_a_handler_does_with_its_file_is_respected(daemon):
    handler = (
        f'case $1 in *move) mv "$1" {daemon.scratch};; *zip) gzip "$1";; *) date > "$1.log";; esac'
    )
    daemon.start(config(handler, "done = 'delete'"))
    for name in ("move", "zip", "log"):
        put(daemon.spool, name)
    daemon.wait()
    assert sorted(os.listdir(daemon.spool / ".done")) == ["log.log", "zip.gz"]
    assert (daemon.scratch / "move").read_text() == "data"
    until(lambda: os.listdir(daemon.spool) == [".done"])


def test_a_move_that_fails_is_a_trouble_that_mends_itself(daemon):
    daemon.start(config())
    (daemon.spool / ".done").symlink_to(daemon.scratch)
    put(daemon.spool, "a.csv")
    daemon.wait("a.csv")
    until(lambda: "moving files on" in str(daemon.json("status")["troubles"]))
    assert Path(daemon.show("a.csv")["file"]).read_text() == "data"
    assert not (daemon.scratch / "a.csv").exists()
    (daemon.spool / ".done").unlink()
    until(lambda: [*files(daemon.spool / ".done").values()] == ["data"])


def test_trees_that_are_moved_in_or_filled_unwatched_are_found(daemon):
    daemon.start(config(":", "shell = '/bin/sh'"))
    paths = [f"{top}/{a}/{b}/file" for top in ("moved", "made") for a in range(5) for b in range(5)]
    daemon.process.send_signal(signal.SIGSTOP)
    for path in paths:
        put(daemon.scratch if path.startswith("moved") else daemon.spool, path)
    (daemon.scratch / "moved").rename(daemon.spool / "moved")
    daemon.process.send_signal(signal.SIGCONT)
    daemon.wait()
    (daemon.spool / "moved").rename(daemon.spool / "renamed")
    put(daemon.spool, "renamed/4/4/later")
    daemon.wait()
    assert sorted(task["name"] for task in daemon.tasks()) == sorted([*paths, "renamed/4/4/later"])


def test_what_is_too_deep_is_reported_until_it_is_gone(daemon):
    daemon.start(config(rest=f"on_failure = '{daemon.mark('told')}'"))
    put(daemon.spool, "d/" * 200 + "deepest")
    put(daemon.spool, "d/" * 201 + "too-deep")
    daemon.wait()
    assert [os.path.basename(task["name"]) for task in daemon.tasks()] == ["deepest"]
    assert "200 levels deep" in str(daemon.json("status")["troubles"])
    daemon.until_marked("told")
    subprocess.run(["rm", "-r", daemon.spool / "d"], check=True)
    until(lambda: not daemon.json("status")["troubles"])


def test_files_that_are_left_alone_are_not_read_again_when_idle(daemon):
    def directory_reads():
        return daemon.spool.stat().st_atime_ns

    daemon.spool.mkdir()
    for number in range(2000):
        os.mknod(daemon.spool / f"{number}.txt")
    daemon.start(config(rest="match = '*.csv'"))
    assert daemon.json("status")["queues"][0]["left_alone_count"] == 2000
    os.utime(daemon.spool, ns=(0, daemon.spool.stat().st_mtime_ns))
    put(daemon.spool, "a.csv")
    daemon.wait("a.csv")
    assert daemon.json("status")["queues"][0]["left_alone_count"] == 2000
    assert directory_reads() == 0


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("match = '*.csv'", 'needs a "handler"'),
        ("handler = ':'\nfailed = 'delete'", "must be a directory"),
        ("handler = ':'\ndone = '.'", "handled for ever"),
        ("handler = ':'\nmarker = '*.ok'", "a suffix"),
        ("handler = ':'\nmatch = []", "one or more globs"),
        ("handler = ':'\ndone = '../../spool'", "run as scripts"),
    ],
)
def test_a_mistake_in_the_keys_is_named(daemon, keys, complaint):
    daemon.configure(f"[queues.hot]\n{keys}")
    assert complaint in daemon.run("check", status=78).stderr


def test_no_handler_starts_on_a_claimed_file_that_has_been_removed(daemon):
    daemon.start(f"handler = '{daemon.mark('ran')}'\nsettle = 0.01")
    daemon.run("pause")
    daemon.drop("a.csv", "data")
    daemon.until_count("queued", 1)
    [claimed] = daemon.spool.glob(".*/*/a.csv")
    claimed.unlink()
    daemon.run("resume")
    assert "moved or removed" in daemon.run("wait", "a.csv", status=1).stderr
    assert not daemon.trace()


def test_a_reload_that_would_have_the_old_archive_handled_again_is_refused(daemon):
    config = f"handler = '{daemon.mark('ran')}'\nsettle = 0.01\ndone = "
    daemon.start(config + "'old'")
    daemon.drop("a.csv", "data")
    daemon.wait("a.csv")
    daemon.configure(config + "'.new'")
    assert f"{daemon.spool}/old again" in daemon.run("reload", status=78).stderr
    (daemon.spool / "old").rename(daemon.spool / ".new")
    daemon.run("reload")
    daemon.reload(config + "'third/ok'")
    (daemon.spool / "third/ok/handled").mkdir(parents=True)
    daemon.reload(config + "'third'")
    daemon.wait()
    assert daemon.trace() == ["ran"]
