"""One script is copied into the package's spool again and again, under a real systemd."""

import shutil

import pytest

pytestmark = [pytest.mark.root, pytest.mark.rig]

COPY = "cp task.sh /var/spool/spoold/"


def test_each_of_99_copies_runs_also_with_a_restart_in_the_middle(make_box, deb):
    box = make_box(calls=("fanotify_init", "fanotify_mark"))  # as on a host that is no container
    shutil.copy(deb, box.path("/srv/spoold.deb"))
    box.run("apt-get install --yes /srv/spoold.deb; echo 'echo ran >> /srv/runs' > /srv/task.sh")
    assert '"protection": "full"' in box.run("spoold status --json")
    loops = [
        f"for i in $(seq 99); do {COPY}; done",
        f"for i in $(seq 99); do {COPY}; [ $i != 50 ] || systemctl restart spoold; done",
        f"systemctl restart spoold & for i in $(seq 99); do {COPY}; sleep 0.01; done; wait",
    ]
    for loop in loops:
        assert box.run(f"cd /srv; {loop}; spoold wait; wc -l < runs; rm runs") == "99\n"
    # It may take a moment to be reaped, but not the minute for which it would await a daemon.
    box.run("systemctl stop spoold")
    box.run("timeout 30 sh -c 'while pgrep -x spoold-guard; do sleep 0.05; done'")
