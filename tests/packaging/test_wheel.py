"""spoold from pip, away from the checkout."""

import json
import shutil
import sys

import pytest

from tests.packaging.project import ANN_LOGS_IN, HELD, LOCKED, NESTED_SHELL, OTHER_NAMES, run

pytestmark = pytest.mark.rig


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_what_pip_installs_runs_a_drop_and_a_shell_fan_out(
    source, wheel, repository, daemon, tmp_path
):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile"]
    run(*pip, *LOCKED, wheel if source == "wheel" else f"git+file://{repository}", cwd=tmp_path)
    daemon.command = [str(venv / "bin/spoold")]
    daemon.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"

    daemon.start("")
    daemon.drop("hello.sh", "echo hello")

    assert daemon.run("log", "-f", "hello.sh").stdout == "hello\n"
    assert run("bash", "-c", NESTED_SHELL, env=daemon.env, cwd=tmp_path) == "1\n2\n"
    assert (venv / "share/man/man1/spoold.1").exists()


@pytest.mark.root
def test_install_makes_a_working_service_and_uninstall_undoes_it(box, wheels):
    shutil.copytree(wheels, box.path("/srv/wheels"))
    home = "'/opt/100% spoold'"
    spoold = f"{home}/bin/spoold"
    box.run(f"python3 -m venv {home}; {home}/bin/pip install --no-compile --no-index /srv/wheels/*")

    assert "Use sudo" in box.run(f"as_ann {spoold} install", status=77)
    box.run(f"chown ann {home}/lib")
    assert "only root may be able to change" in box.run(f"{spoold} install", status=1)
    assert not box.path("/etc/spoold.toml").exists()
    box.run(f"chown root {home}/lib")

    said = box.run(f"{spoold} install")
    assert "wrote /etc/systemd/system/spoold.service\n" in said and "made the group" in said
    assert box.run("systemd-analyze verify --man=no spoold.service") == ""
    assert box.run(OTHER_NAMES) == "cron\nxargs\nparallel\nsem\n"
    box.run("cat > /var/spool/spoold/held; systemctl reload spoold", input=HELD)
    box.until("[ -e /srv/runs ]")
    box.run(f"{spoold} install; touch /srv/go; {spoold} wait held", status=1)
    assert json.loads(box.run(f"{spoold} show --json held"))["exit_code"] == 7

    # Her systemd knows nothing of the variable.
    hers = f"as_ann XDG_STATE_HOME='/home/ann/my state' {spoold}"
    box.run(f"{ANN_LOGS_IN}; {hers} install --user")
    box.run("as_ann tee 'my state/spoold/spool/who.sh'", input="id -un")
    assert box.run(f"{hers} log --user -f who.sh") == "ann\n"

    box.run(f"{spoold} uninstall; {hers} uninstall --user")
    box.until("! pgrep spoold")
    assert box.run("find /etc /usr /var/spool /home/ann/.config -name '*spoold*'") == ""
    assert box.run(f"{spoold} log held") == "done\n"
