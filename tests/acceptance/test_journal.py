"""The journal, a restart and a shutdown, under a real systemd. They share one boot."""

import json

import pytest

pytestmark = [pytest.mark.root, pytest.mark.rig]

CONFIG = r"""
stop_timeout = "2h"
kill_after = "2h"
on_failure = "false"
[jobs.backup]
command = 'printf "saved\nSPOOLD_QUEUE=forged\n<3>no error\n"'
log_output = true
"""


def entries(box, match):
    return [*map(json.loads, box.run(f"journalctl -o json {match}").splitlines())]


def test_entries_have_fields_and_a_shutdown_cuts_a_long_drain_short(make_box, bundle):
    box = make_box().install(bundle)
    guard = box.run("pgrep spoold-guard")
    box.run("cat > /etc/spoold.toml; systemctl restart spoold", input=CONFIG)
    box.until(f"[ ! -e /proc/{guard.strip()} ] && pgrep spoold-guard")

    box.run("spoold submit --job backup; spoold submit --name other -- true; spoold wait 1 2")
    box.until("journalctl SPOOLD_TASK_NAME=backup | grep succeeded")
    found = entries(box, "-u spoold SPOOLD_TASK_NAME=backup")
    assert [entry["MESSAGE"].removeprefix("task 1 (backup) ") for entry in found[:-1]] == [
        "in queue default accepted",
        "in queue default started",
        "stdout: saved",
        "stdout: SPOOLD_QUEUE=forged",
        "stdout: <3>no error",
    ]
    fields = {(each["SPOOLD_TASK_ID"], each["SPOOLD_QUEUE"], each["PRIORITY"]) for each in found}
    assert fields == {("1", "default", "6")}

    box.run("spoold submit --name bad -- false")
    box.until("journalctl -p err SPOOLD_TASK_NAME=bad | grep on_failure")

    box.run("mkdir /run/systemd/system/poweroff.target.d")
    shorter = "[Unit]\nJobTimeoutSec=12\n"
    box.run("cat > /run/systemd/system/poweroff.target.d/t.conf", input=shorter)
    box.run("systemctl daemon-reload")
    script = "trap 'touch /srv/term' TERM; touch /srv/on; while :; do sleep 0.1; done"
    box.run("spoold submit --name stubborn -", input=script)
    box.until("[ -e /srv/on ]")
    box.reboot()
    task = json.loads(box.run("spoold show --json stubborn"))
    assert (task["state"], task["signal"]) == ("interrupted", 9)
    assert "stopped" in task["reason"] and box.path("/srv/term").exists()
