"""The life of the Debian package, under a real systemd with no network."""

import json
import shutil

import pytest

from spoold import __version__
from tests.packaging.project import ANN_LOGS_IN, HELD, NESTED_SHELL, OTHER_NAMES

pytestmark = [pytest.mark.root, pytest.mark.rig]

SPOOL = "/var/spool/spoold"
ANNS_SPOOL = "/home/ann/.local/state/spoold/spool"
INSTALL = "apt-get install --yes /srv/spoold.deb"

# The next version, in which every file of the runner differs.
UPGRADE = """
    dpkg-deb --raw-extract /srv/spoold.deb /srv/next
    cd /srv/next
    sed -i 's/^Version: .*/Version: 99/' DEBIAN/control
    sed -i 's/^__version__ = .*/__version__ = "99"/' usr/lib/spoold/spoold/__init__.py
    sed -i '1i # The next version.' usr/lib/spoold/spoold/runner/*.py
    echo '# A new remark.' >> etc/spoold.toml
    dpkg-deb -Znone --build . /srv/next.deb
    apt-get install --yes -o Dpkg::Options::=--force-confold /srv/next.deb
"""


@pytest.fixture(params=["bookworm", "trixie"])
def suite(request):
    return request.param


@pytest.fixture
def box(box, deb):
    shutil.copy(deb, box.path("/srv/spoold.deb"))
    box.run(f"chmod 777 /srv; {INSTALL}")
    return box


def states(box):
    return {task["name"]: task["state"] for task in json.loads(box.run("spoold list --json"))}


def leftovers(box):
    return box.run("find /etc /usr /var /run -name '*spoold*' -prune").split()


def test_installing_is_all_that_a_copied_script_needs(box):
    box.run(f"echo 'echo hello' > task.sh; cp task.sh {SPOOL}/")
    assert box.run("spoold log -f task.sh") == "hello\n"
    assert box.run("spoold --version") == f"spoold {__version__}\n"
    assert "is in order" in box.run("spoold check")
    assert box.run("systemd-analyze verify --man=no spoold{,-drain}.service") == ""
    box.run("ls /usr/lib/spoold/click/__pycache__/core.*.pyc")
    assert box.run(OTHER_NAMES) == "cron\nxargs\nparallel\nsem\n"
    client = "from spoold import Client; print(Client().submit(['true']).wait().state)"
    assert box.run("python3", input=client) == "succeeded\n"
    box.run("echo '[queues.more]' > /etc/spoold.toml.d/more.toml; systemctl reload spoold")
    box.run("spoold submit --wait --queue more -- true")

    box.run("as_ann spoold submit -- true", status=77)
    box.run("usermod --append --groups spoold ann")
    assert box.run("as_ann spoold submit --wait -- id -un 2>/dev/null") == "ann\n"
    refusal = box.run("as_ann spoold check", status=77)
    assert "Use sudo" in refusal and "chown" not in refusal

    # The package's service is not theirs to shadow or to stop.
    assert "a package has installed" in box.run("spoold install", status=1)
    assert "did nothing" in box.run("spoold uninstall")
    box.run("systemctl is-active spoold")


def test_the_command_ignores_the_callers_python_and_passes_the_environment_on(box):
    box.run("""
        site=$(python3 -m site --user-site); mkdir -p "$site" /srv/mine
        traps=(/srv/mine/{click,json}.py "$site/usercustomize.py")
        traps+=(/usr/lib/python3/dist-packages/click.py)
        echo 'import os; os._exit(9)' | tee "${traps[@]}"
    """)
    given = ["HOME=/root", "PATH=/usr/bin", "PYTHONHOME=/srv/mine", "PYTHONPATH=/srv/mine"]
    cron = f"cd /srv/mine; env -i {' '.join(given)}"

    for command in ("xargs env", "submit --wait -- env"):
        seen = box.run(f"{cron} spoold {command} 2>/dev/null").split()
        assert sorted(each for each in seen if not each.startswith("SPOOLD_")) == given
    assert box.run(f"cat > /srv/nested; {cron} bash /srv/nested", input=NESTED_SHELL) == "1\n2\n"


def test_an_upgrade_keeps_tasks_running_and_an_edited_config(box):
    config = 'user = "backup"\ngroup = "users"\n'
    box.run("cat > /etc/spoold.toml; systemctl reload spoold", input=config)
    box.run(f"{ANN_LOGS_IN}; as_ann systemctl --user enable --now spoold")
    box.run(f"install -m 666 /dev/null /srv/runs; tee {SPOOL}/held {ANNS_SPOOL}/held", input=HELD)
    box.until("[ $(wc -l < /srv/runs) = 2 ]")

    box.run(UPGRADE)

    box.run("systemd-tmpfiles --create spoold.conf")
    assert box.run(f"stat -c %a:%U:%G {SPOOL}") == "770:backup:users\n"
    assert box.run("cat /etc/spoold.toml") == config
    box.run("systemctl --global is-enabled spoold", status=1)
    box.until("[ $(journalctl -t spoold | grep -c 'spoold 99 is ready') = 2 ]")
    assert "stopping" not in box.run("journalctl -t spoold")
    box.run("touch /srv/go")
    for spoold in ("spoold", "as_ann spoold --user"):
        assert box.run(f"{spoold} log -f held", status=None).startswith("done\n")
        assert json.loads(box.run(f"{spoold} show --json held"))["exit_code"] == 7
        box.run(f"{spoold} submit --wait -- true")
    assert box.run("cat /srv/runs") == "run\nrun\n"


def test_queued_tasks_run_once_after_a_reboot(box):
    box.run("printf 'slots = 1\\nstop_timeout = 0' > /etc/spoold.toml; systemctl reload spoold")
    box.run(f"cat > {SPOOL}/held", input=HELD)
    box.until("[ -e /srv/runs ]")
    box.run(f"echo 'echo dropped >> /srv/runs' > {SPOOL}/dropped; spoold show dropped")
    box.run("spoold submit --name submitted -- sh -c 'echo submitted >> /srv/runs'")

    box.reboot()

    box.run("spoold wait dropped submitted")
    assert states(box) == {"held": "interrupted", "dropped": "succeeded", "submitted": "succeeded"}
    assert box.run("cat /srv/runs").split() == ["run", "dropped", "submitted"]


def test_the_user_unit_runs_a_drop_as_its_user_until_the_package_is_removed(box):
    box.run(ANN_LOGS_IN)
    box.run("as_ann systemctl --user is-active spoold", status=3)
    box.run("as_ann systemctl --user enable --now spoold")
    box.run(f"as_ann tee {ANNS_SPOOL}/who.sh", input="id -un")

    assert box.run("as_ann spoold log --user -f who.sh") == "ann\n"
    assert box.run("as_ann systemd-analyze --user verify --man=no spoold.service") == ""
    box.run("as_ann systemctl --user reload spoold")
    assert states(box) == {}

    box.run("apt-get remove --yes spoold")
    box.until("! pgrep spoold")


@pytest.mark.parametrize("suite", ["bookworm"])
def test_a_users_own_daemon_keeps_its_backlog_until_the_host_has_booted(box):
    slow = "[Service]\nType=oneshot\nExecStart=sh -c 'until [ -e /srv/go ]; do sleep 0.1; done'\n"
    box.path("/etc/systemd/system/slow.service").write_text(slow)
    box.run(f"{ANN_LOGS_IN}; as_ann systemctl --user enable spoold")
    box.run("systemctl add-wants multi-user.target slow")
    box.reboot(wait=False)
    box.until("as_ann spoold --user submit -- touch ran")
    assert "still booting" in box.run("as_ann spoold --user show 1")
    box.run("touch /srv/go")
    box.until("[ -e /home/ann/ran ]")


def test_removing_keeps_the_history_and_purging_then_leaves_nothing(box):
    box.run("echo '[queues.other]' >> /etc/spoold.toml; systemctl reload spoold")
    box.run(f"echo 'echo hello' > {SPOOL}/ran.sh; spoold wait ran.sh")

    box.run("echo SHELL=/usr/bin/spoold-cron | crontab -u ann -")

    said = box.run("apt-get remove --yes spoold")

    box.until("! pgrep spoold")
    box.until("! systemctl -q is-active spoold-drain")
    assert "the lines of /var/spool/cron/crontabs/ann will not run" in said
    assert "warning" not in said and not box.path("/usr/lib/spoold").exists()
    assert {SPOOL, "/var/lib/spoold", "/etc/spoold.toml"} <= set(leftovers(box))
    box.run(INSTALL)
    assert box.run("systemctl is-active spoold; spoold log ran.sh") == "active\nhello\n"

    box.run("apt-get purge --yes spoold")
    assert leftovers(box) == []


def test_purging_keeps_every_task_that_has_not_run(box):
    box.run("echo '[queues.other]' >> /etc/spoold.toml; systemctl reload spoold")
    box.run("spoold pause; spoold submit --name queued -- true; systemctl stop spoold")
    box.run(f"echo true | tee {SPOOL}/dropped {SPOOL}.d/other/elsewhere")

    said = box.run("apt-get purge --yes spoold")

    assert f"{SPOOL} is kept" in said and "/var/lib/spoold is kept" in said
    box.run(f"{INSTALL}; echo '[queues.other]' >> /etc/spoold.toml; systemctl reload spoold")
    box.run("spoold resume; spoold wait queued dropped elsewhere")
    assert states(box) == dict.fromkeys(["queued", "dropped", "elsewhere"], "succeeded")
