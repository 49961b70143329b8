"""Tasks that use PostgreSQL, through a real shutdown and boot, however spoold was installed."""

import json
import shutil
from datetime import datetime

import pytest

from spoold import __version__
from tests.packaging.project import HELD, install

pytestmark = [pytest.mark.root, pytest.mark.rig]

SPOOL = "/var/spool/spoold"
SQL = "cd /; runuser -u postgres -- psql -XAtqc"

# It holds up both the database and the end of the boot.
BOOT_SCRIPT = """
[Unit]
After=spoold.service
Before=%s
[Service]
Type=oneshot
ExecStart=sh -c 'spoold submit --wait --name awaited -- true && spoold show backlog > /srv/seen'
[Install]
WantedBy=multi-user.target
"""

# The sleep gives a database that is not held back the time to stop.
DRAINING = f"""
touch /srv/begun
until systemctl is-active spoold | grep -q deactivating; do sleep 0.05; done
sleep 1
{SQL} "INSERT INTO runs VALUES ('draining')"
"""


@pytest.fixture
def packages():
    return ("exim4-daemon-light", "postgresql")


def reboot_with_work(box):
    """Shut down under a running task and a queued one. Both must find the database up."""
    database = box.run("systemctl list-units --plain --no-legend 'postgresql@*'").split()[0]
    box.path("/etc/systemd/system/early.service").write_text(BOOT_SCRIPT % database)
    box.run(f"systemctl enable early; spoold slots 1; {SQL} 'CREATE TABLE runs (name text)'")
    box.run("spoold submit --name draining -", input=DRAINING)
    box.run(
        "spoold submit --name backlog -", input=f"{SQL} \"INSERT INTO runs VALUES ('backlog')\""
    )
    box.until("[ -e /srv/begun ] && systemctl -q is-active spoold-drain")

    box.reboot()

    box.run("spoold wait draining awaited")
    assert "the host is still booting" in box.run("cat /srv/seen")
    box.until('spoold show --json backlog | grep -q \'"state": "succeeded"\'')
    assert box.run(f"{SQL} 'TABLE runs'") == "draining\nbacklog\n"
    assert "ordering cycle" not in box.run("journalctl")


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_the_package_drains_before_the_database_stops_and_resumes_once_it_is_up(box, deb):
    install(box, deb)
    reboot_with_work(box)


def test_spoold_install_gives_the_same_order(box, wheels):
    shutil.copytree(wheels, box.path("/srv/wheels"))
    box.run("""
        python3 -m venv /opt/spoold
        /opt/spoold/bin/pip install --no-compile --no-index /srv/wheels/*
        ln -s /opt/spoold/bin/spoold /usr/local/bin/
        spoold install
    """)
    reboot_with_work(box)


def test_an_upgrade_from_the_first_release_keeps_all_work_and_gives_the_same_order(
    box, released_deb, deb
):
    def history():
        facts = []
        for task in json.loads(box.run("spoold list --json")):
            facts += [task[key] for key in ("id", "name", "queue", "state", "exit_code")]
            times = filter(None, (task["started_at"], task["ended_at"]))
            facts += [datetime.fromisoformat(each).timestamp() for each in times]
        return facts

    install(box, released_deb("0.1.0"))
    config = 'slots = 1\n[queues.nightly]\nuser = "backup"\n'
    box.run("cat > /etc/spoold.toml; systemctl reload spoold", input=config)
    box.run(f"echo 'echo café' > {SPOOL}/good.sh; spoold wait good.sh")
    box.run(f"echo 'echo oops >&2; exit 3' > {SPOOL}/bad.sh; spoold wait bad.sh", status=1)
    box.run(f"cat > {SPOOL}/held", input=f"echo before; {HELD}")
    box.until("[ -e /srv/runs ]")
    box.run("""
        cd /srv
        printf 'echo "$COLOUR"\\nwait\\npwd\\n' > stages.tasks
        COLOUR=green spoold submit stages.tasks
        spoold submit --name follower --after stages.tasks -- echo followed
        spoold pause nightly
        echo 'id -un' > /var/spool/spoold.d/nightly/paused.tasks; spoold show paused.tasks
    """)
    before = history()

    install(box, deb)

    assert f"spoold {__version__} is ready" in box.run(
        "journalctl -u spoold | grep ready | tail -1"
    )
    assert "stopping" not in box.run("journalctl -u spoold")
    assert history() == pytest.approx(before, abs=1e-5)  # the two round differently
    assert box.run("cat /etc/spoold.toml") == config
    assert box.run("spoold log good.sh; spoold log bad.sh") == "café\noops\n"
    box.run("touch /srv/go; spoold wait follower")
    assert json.loads(box.run("spoold show --json held"))["exit_code"] == 7
    assert box.run("spoold log held; cat /srv/runs") == "before\ndone\nrun\n"
    assert box.run("spoold log stages.tasks; spoold log follower") == "green\n/srv\nfollowed\n"
    assert "is paused" in box.run("spoold show paused.tasks:1")
    box.run("spoold resume nightly; spoold wait paused.tasks; spoold check")
    assert box.run("spoold log paused.tasks") == "backup\n"
    reboot_with_work(box)
