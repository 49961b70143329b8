"""The state or the socket is removed, moved or replaced under a running daemon."""

import shutil
import subprocess

import pytest

from spoold.protocol.queries import Status
from tests.rigs.waiting import PATIENCE, until


@pytest.fixture
def busy(daemon):
    """A daemon that runs task a until the gate opens, and has b queued behind it."""
    daemon.start("slots = 1\nsettle = 0.01")
    daemon.submit(daemon.traced("a", f"{daemon.gate()}; echo late"))
    daemon.submit(daemon.traced("b"))
    daemon.until_marked("+a")
    return daemon


def refuses_work(daemon):
    done = daemon.run("submit", "-", input=daemon.traced("refused"), status=None)
    return done.returncode and not done.stdout


def test_without_its_state_a_daemon_takes_and_starts_nothing_until_that_is_back(busy):
    away = busy.state.rename(busy.root / "away")
    assert refuses_work(busy)
    busy.drop("c.sh", busy.traced("c"))
    busy.open()
    busy.until_marked("-a")
    until(lambda: "is no longer there" in str(busy.ask(Status())["troubles"]))
    assert busy.started() == ["a"] and not busy.state.exists()
    away.rename(busy.state)
    busy.wait()
    assert busy.started() == ["a", "b", "c"]


@pytest.mark.parametrize("names", ["state", "state/spoold.db", "state/spoold.db-wal"])
def test_a_daemon_stops_if_its_state_is_a_copy_and_the_next_runs_each_task_once(busy, names):
    path = busy.root / names
    subprocess.run(["cp", "-a", path.rename(busy.root / "away"), path], check=True)
    assert refuses_work(busy)
    assert busy.process.wait(PATIENCE) == 65
    assert "was replaced while the daemon had it open" in busy.journal()
    busy.open()
    busy.start()
    busy.wait("--since", "1d", status=None)
    assert busy.started() == ["a", "b"] and len(busy.tasks()) == 2


def test_a_daemon_whose_state_was_removed_can_be_stopped(busy):
    shutil.rmtree(busy.state)
    assert refuses_work(busy)
    busy.open()
    assert busy.stop() == 0
    assert busy.started() == ["a"] and not busy.state.exists()


def test_a_removed_socket_is_made_again(busy):
    socket = busy.root / "run/spoold.sock"
    for remove in (socket.unlink, lambda: shutil.rmtree(socket.parent)):
        remove()
        until(socket.exists)
        busy.submit(":")
    assert socket.stat().st_mode & 0o777 == 0o666 and socket.parent.stat().st_mode & 0o777 == 0o755
