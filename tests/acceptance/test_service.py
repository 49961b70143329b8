"""The unit, under a real systemd as PID 1."""

import json

import pytest

from tests.rigs import manual

pytestmark = [pytest.mark.root, pytest.mark.rig]

SPOOL = "/var/spool/spoold"
HELD = "echo run >> /srv/runs; until [ -e /srv/go ]; do sleep 0.05; done; echo done; exit 7"


@pytest.fixture
def box(make_box, bundle):
    return make_box().install(bundle)


def unit(box, name):
    return box.run(f"systemctl show --value -p {name} spoold").strip()


def drop(box, name, script):
    box.run(f"cat > /root/{name}; cp /root/{name} {SPOOL}/", input=script)


def show(box, task):
    return json.loads(box.run(f"spoold show --json {task}"))


def test_a_copied_script_runs_and_systemd_hears_of_it(box):
    drop(box, "good.sh", "echo hello")
    drop(box, "bad.sh", "echo secret-output; exit 3")
    assert box.run("spoold log -f good.sh") == "hello\n"
    box.run("spoold wait bad.sh", status=1)

    box.until("systemctl status spoold | grep '0 running, 0 queued, 1 failed'")
    box.until("journalctl -u spoold -p warning | grep 'bad.sh.*failed: exit status 3'")
    assert "good.sh" not in box.run("journalctl -u spoold -p warning")
    journal = box.run("journalctl -u spoold -p info -o cat")
    assert "task 1 (good.sh) in queue default accepted\n" in journal
    assert "secret-output" not in journal
    assert box.run(f"stat -c %a:%U {SPOOL}") == "700:root\n"


def test_a_reload_takes_a_good_config_and_fails_visibly_on_a_bad_one(box):
    box.run("echo 'slots = 7' > /etc/spoold.toml; systemctl reload spoold")
    box.run("echo 'slot = 1' > /etc/spoold.toml; systemctl reload spoold", status=1)

    assert unit(box, "ActiveState") == "active"
    assert json.loads(box.run("spoold status --json"))["queues"][0]["slots"] == 7
    box.until("""journalctl -u spoold -p err | grep 'Did you mean "slots"'""")

    box.run("systemctl restart spoold")
    assert 'Did you mean "slots"' in unit(box, "StatusText")
    assert json.loads(box.run("spoold status --json"))["queues"][0]["slots"] == 7
    box.run("spoold-cron -c true && spoold submit --wait -- true")

    box.run("rm /var/lib/spoold/last-config.json; systemctl restart spoold", status=1)
    assert (unit(box, "ActiveState"), unit(box, "ExecMainStatus")) == ("failed", "78")


def test_a_running_task_outlives_a_restart_a_kill_and_a_hang(box):
    drop(box, "held.sh", HELD)
    box.until("[ -e /srv/runs ]")
    box.run("systemd-run --unit=waiter --remain-after-exit spoold wait held.sh")
    box.run("mkdir /run/systemd/system/spoold.service.d; systemctl daemon-reload")
    box.run("cat > /run/systemd/system/spoold.service.d/w.conf", input="[Service]\nWatchdogSec=3\n")
    box.run("systemctl daemon-reload")

    pids = {unit(box, "MainPID")}
    for blow in ("systemctl restart spoold", "kill -9 $pid", "kill -STOP $pid"):
        pid = unit(box, "MainPID")
        box.run(f"pid={pid}; {blow}")
        box.until(f"spoold status | grep 'is running' | grep -v 'process {pid})'")
        pids.add(unit(box, "MainPID"))
    box.run("touch /srv/go; spoold wait held.sh", status=1)

    assert len(pids) == 4
    assert (show(box, "held.sh")["exit_code"], box.run("spoold log held.sh")) == (7, "done\n")
    assert box.run("cat /srv/runs") == "run\n"
    box.until("systemctl show -p ExecMainStatus waiter | grep =1$")


def test_a_stop_drains_then_cuts_off_and_leaves_nothing(box):
    box.run("printf 'slots = 2\\nstop_timeout = 4\\nkill_after = 0.2' > /etc/spoold.toml")
    box.run("systemctl reload spoold")
    stopping = "until systemctl is-active spoold | grep -q deactivating; do sleep 0.05; done"
    drop(box, "1-ends.sh", f"touch /srv/1; {stopping}")
    drop(box, "2-stubborn.sh", "trap '' TERM; setsid sleep 600 & touch /srv/2; sleep 600")
    box.until("[ -e /srv/1 -a -e /srv/2 ]")
    box.run("spoold submit --name 3-queued -- true; systemctl stop spoold")

    assert (unit(box, "ActiveState"), unit(box, "Result")) == ("inactive", "success")
    box.run("pgrep -a 'spoold|sleep'", status=1)
    states = [task["state"] for task in json.loads(box.run("spoold list --json"))]
    assert states == ["succeeded", "interrupted", "queued"]
    box.run("spoold submit -- true", status=69)
    box.run("systemctl start spoold; spoold wait 3-queued")


def test_a_users_crontab_line_fans_out_and_sees_a_failure(box):
    box.run(
        "useradd --create-home --groups spoold ann; mkdir /home/ann/data; chown ann /home/ann/data"
    )
    script = """#!/bin/bash
        cd data
        unexported=private
        note() { echo "$1 $USER$LOGNAME $PWD $COLOUR $unexported" >> notes; [ "$1" != 2 ]; }
        eval "$(spoold shell -j 2)"
        for n in 1 2 3; do spoold_go note "$n"; done
        spoold_wait
    """
    box.run("cat > /home/ann/nightly; chmod 755 /home/ann/nightly", input=script)
    table = "SPOOLD_QUEUE=default\nCOLOUR=green\n@reboot ./nightly; echo $? > status\n"
    box.run("crontab -u ann -; rm -f /run/crond.reboot; systemctl restart cron", input=table)
    box.until("[ -s /home/ann/status ]")

    assert box.run("cat /home/ann/status") != "0\n"
    notes = sorted(box.run("cat /home/ann/data/notes").splitlines())
    assert notes == [f"{n} ann /home/ann/data green private" for n in (1, 2, 3)]
    history = json.loads(box.run("runuser -u ann -- spoold list --json"))
    assert sorted(task["state"] for task in history) == ["failed", "succeeded", "succeeded"]


def follow(box, page, language="sh"):
    return box.run('sudo() { "$@"; }; cd; ' + "".join(manual.blocks(page, language)))


def test_the_how_to_for_another_user_runs_a_drop_as_that_user(box):
    page = "docs/how-to/another-user.md"
    box.run("cat >> /etc/spoold.toml", input=manual.blocks(page, "toml")[0])
    assert "uid=34(backup) gid=34(backup) groups=34(backup)\n" in follow(box, page)


def test_a_burst_does_not_crowd_a_failure_out_of_the_journal(box):
    box.run("echo RateLimitBurst=5 >> /etc/systemd/journald.conf")
    box.run("systemctl restart systemd-journald spoold")
    box.run("cd /root; yes false | head -n 100 > many.tasks || spoold submit many.tasks")
    box.run("spoold wait many.tasks", status=1)
    box.until("[ $(journalctl -u spoold | grep -c 'failed: exit status 1') = 100 ]")


def test_the_second_unit_stops_the_daemon_only_when_that_is_to_stop_anyway(box):
    pid = unit(box, "MainPID")
    box.run("systemctl restart spoold-drain; systemctl stop spoold-drain")
    assert (unit(box, "ActiveState"), unit(box, "MainPID")) == ("active", pid)
    box.run("systemctl restart spoold")
    box.until("systemctl -q is-active spoold-drain")
