"""The files of `spoold install --user`, in a scratch home that no systemd serves."""

import subprocess
import sys
import tomllib

import pytest

from tests.packaging.project import PROJECT
from tests.rigs.daemon import BIN


class Home:
    def __init__(self, path):
        self.path = path
        self.unit = path / ".config/systemd/user/spoold.service"
        self.config = path / ".config/spoold.toml"
        self.spool = path / ".local/state/spoold/spool"

    def run(self, *arguments, status=0, command=(BIN / "spoold",), **env):
        env = {"HOME": self.path, "XDG_RUNTIME_DIR": self.path / "run", **env}
        done = subprocess.run([*command, *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == status, done
        return done.stdout + done.stderr

    def files(self):
        return [path for path in self.path.rglob("*") if not path.is_dir()]


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_it_writes_the_shipped_files_with_its_own_path_and_says_so(home):
    said = home.run("install", "--user")

    unit = (PROJECT / "systemd/user/spoold.service").read_text()
    assert home.unit.read_text().endswith(unit.replace("/usr/bin", str(BIN)))
    assert home.config.read_text().endswith((PROJECT / "etc/spoold.toml").read_text())
    assert tomllib.loads(home.config.read_text()) == {}
    assert home.spool.stat().st_mode & 0o777 == 0o700
    for line in (f"wrote {home.unit}\n", f"wrote {home.config}\n", f"made {home.spool}\n"):
        assert line in said
    assert "started nothing" in said
    assert f"kept {home.unit}: it is up to date" in home.run("--user", "install")


def test_a_unit_that_was_not_edited_follows_the_command(home):
    home.run("install", "--user")
    said = home.run("install", "--user", command=(sys.executable, "-m", "spoold"))

    assert f"updated {home.unit}\n" in said
    assert f"ExecStart={sys.executable} -P -m spoold serve --user\n" in home.unit.read_text()


@pytest.mark.parametrize("edit", [b"%s# mine\n", b"# mine\n%s", b"\xff%.0s", b"%.0s"])
def test_an_edited_file_is_neither_overwritten_nor_removed(home, edit):
    home.run("install", "--user")
    edited = {path: edit % path.read_bytes() for path in (home.unit, home.config)}
    for path, content in edited.items():
        path.write_bytes(content)

    for command in ("install", "uninstall"):
        assert home.run(command, "--user").count("it was edited") == 2
        assert {path: path.read_bytes() for path in home.files()} == edited


def test_a_masked_unit_stays_masked(home):
    home.unit.parent.mkdir(parents=True)
    home.unit.symlink_to("/dev/null")
    home.run("install", "--user")
    home.run("uninstall", "--user")
    assert home.unit.is_symlink()


def test_uninstall_leaves_only_the_tasks(home):
    home.run("install", "--user")
    (home.spool / "task.sh").write_text("true")

    assert f"kept {home.spool}:" in home.run("uninstall", "--user")
    assert home.files() == [home.spool / "task.sh"]
    assert "did nothing" in home.run("uninstall", "--user")


def test_a_path_that_a_unit_cannot_hold_is_refused_before_anything_is_written(home):
    said = home.run("install", "--user", status=1, XDG_STATE_HOME=home.path / "two\nlines")
    assert "a unit cannot name" in said
    assert not list(home.path.iterdir())


def test_the_user_unit_has_the_settings_of_the_system_unit():
    def settings(name):
        lines = (PROJECT / "systemd" / name).read_text().replace(" --user", "").splitlines()
        own = ("#", "Description", "After", "Before", "RuntimeDirectory", "Want")
        return [line for line in lines if line and not line.startswith(own)]

    assert settings("user/spoold.service") == settings("spoold.service")
