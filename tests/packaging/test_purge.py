"""When the package's purge script deletes a state, tried on a scratch root."""

import shutil
from pathlib import Path

import pytest

from tests.packaging.project import PROJECT, run


@pytest.fixture
def ran(daemon):
    daemon.start("").submit("exit 1", "--name", "first")
    daemon.wait(status=1)
    return daemon


def is_purged(daemon, path="/usr/bin:/bin"):
    top = daemon.scratch / "top"
    (top / "var/lib").mkdir(parents=True)
    (top / "var/lib/spoold").symlink_to(daemon.state)
    script = PROJECT / "packaging/debian/spoold.postrm"
    said = run("/bin/sh", script, "purge", env={"DPKG_ROOT": top, "PATH": path})
    gone = not Path(daemon.paths.database).exists()
    assert ("is kept" in said) != gone
    return gone


def test_mere_history_goes(ran):
    ran.stop()
    assert is_purged(ran)


@pytest.mark.parametrize(
    "flags", [("--delay", "1d"), ("--after", "first")], ids=["queued", "skipped"]
)
def test_a_task_that_has_not_run_keeps_the_state_even_after_a_crash(ran, flags):
    ran.submit("true", *flags)
    ran.kill()
    assert not is_purged(ran)


def test_what_a_script_saved_beside_itself_keeps_the_state(ran):
    ran.drop("backup.sh", '# spoold: standalone\ncd "$(dirname "$0")"; echo data > dump')
    ran.wait("backup.sh")
    ran.stop()
    assert not is_purged(ran)
    assert [path.read_text() for path in ran.state.rglob("dump")] == ["data\n"]


def test_a_state_that_a_daemon_serves_is_kept(ran):
    assert not is_purged(ran)


def test_a_state_that_cannot_be_read_is_kept(ran):
    ran.stop()
    Path(ran.paths.database).write_text("damaged" * 1000)
    assert not is_purged(ran)


def test_the_state_is_kept_if_python_has_gone(ran, tmp_path):
    ran.stop()
    for tool in ("find", "flock", "ls", "rmdir"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    assert not is_purged(ran, path=tmp_path)
