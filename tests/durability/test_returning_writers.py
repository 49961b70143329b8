"""A writer opens a file again just as the daemon takes it. The daemon is halted to let it."""

import os
from pathlib import Path

import pytest

from tests.rigs.tracer import Step, Tracer, resume
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]

BEFORE_THE_RENAME = Step("mkdirat", 1)
BEFORE_THE_COMMIT = Step("fsync", 1)
AFTER_THE_COMMIT = Step("fdatasync", 1)


def halt_while_taking(daemon, step, *names):
    """Return a path to the first file that follows it, as an open that has just begun would."""
    daemon.start("slots = 1\nsettle = 0.01")
    daemon.run("slots", 2)  # the first commit has more syncs than the others
    with Tracer(daemon.process.pid, f"{step.call},?mkdir", halt=step) as tracer:
        for name in names:
            daemon.drop(f".{name}", daemon.mark(f"{name}-first") + "\n")
        os.link(daemon.spool / f".{names[0]}", path := daemon.scratch / "link")
        for name in names:
            (daemon.spool / f".{name}").rename(daemon.spool / name)
        until(tracer.halted)
    return path


def come_back(daemon, path, pause=":", redirection=">>"):
    """Start a writer, and return it once its open waits for the daemon's lease."""
    rest = daemon.mark("job-second")
    writer = daemon.popen(["sh", "-c", f'exec {redirection} "$0"; {pause}; echo "$1"', path, rest])
    breaking = f":{path.stat().st_ino} "
    until(
        lambda: any(
            "BREAKING" in line and breaking in line
            for line in Path("/proc/locks").read_text().splitlines()
        )
    )
    return writer


@pytest.mark.parametrize("step", [BEFORE_THE_RENAME, BEFORE_THE_COMMIT, AFTER_THE_COMMIT], ids=str)
def test_the_whole_file_runs_once_and_so_do_those_taken_with_it(daemon, step):
    writer = come_back(daemon, halt_while_taking(daemon, step, "job", "other"))
    resume(daemon.process.pid)
    assert writer.wait(PATIENCE) == 0
    daemon.wait()
    assert sorted(daemon.trace()) == ["job-first", "job-second", "other-first"]
    assert sorted(task["name"] for task in daemon.tasks()) == ["job", "other"]
    until(lambda: not os.listdir(daemon.spool))


def test_a_file_that_is_replaced_during_the_claim_runs_and_so_does_its_successor(daemon):
    halt_while_taking(daemon, BEFORE_THE_RENAME, "job")
    daemon.drop(".new", daemon.mark("successor")).rename(daemon.spool / "job")
    resume(daemon.process.pid)
    daemon.wait()
    assert sorted(daemon.trace()) == ["job-first", "successor"]


@pytest.mark.parametrize("step", [BEFORE_THE_RENAME, AFTER_THE_COMMIT], ids=str)
@pytest.mark.parametrize("is_seen", [True, False], ids=["by-its-name", "through-a-link"])
def test_a_file_that_is_overwritten_during_the_claim_runs_as_both(daemon, step, is_seen):
    link = halt_while_taking(daemon, step, "job")
    path = next(daemon.spool.rglob("job")) if is_seen else link
    writer = come_back(daemon, path, redirection=">")
    resume(daemon.process.pid)
    assert writer.wait(PATIENCE) == 0
    daemon.wait()
    assert sorted(daemon.trace()) == ["job-first", "job-second"]


def test_a_file_that_is_emptied_during_the_claim_does_not_stay_hidden(daemon):
    path = halt_while_taking(daemon, BEFORE_THE_COMMIT, "job")
    daemon.kill()
    path.write_text("")
    daemon.start()
    until(lambda: not [*daemon.spool.glob(".spoold-*")])
    assert daemon.states() == {"job": "rejected"}


@pytest.mark.parametrize("slow", [False, True], ids=["before-the-restart", "after-the-restart"])
def test_what_a_writer_adds_is_not_deleted_though_the_daemon_dies_after_the_commit(daemon, slow):
    writer = come_back(daemon, halt_while_taking(daemon, AFTER_THE_COMMIT, "job"), daemon.gate())
    daemon.kill()
    if slow:
        daemon.start().wait(status=None)
    daemon.open()
    assert writer.wait(PATIENCE) == 0
    if not slow:
        daemon.start().wait(status=None)
    until(lambda: not [*daemon.spool.glob(".spoold-*")])
    kept = [path.read_text() for path in daemon.spool.glob(".rejected/*/job")]
    assert "job-second" in "".join([*kept, *daemon.trace()])
    assert daemon.trace().count("job-first") == 1
