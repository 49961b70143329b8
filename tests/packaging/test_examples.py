"""The two reference workloads, shortened, from the package and under a real systemd."""

import shutil

import pytest

from tests.fanout import test_examples as examples

pytestmark = [pytest.mark.root, pytest.mark.rig]


def test_both_workloads_run_as_drops_and_as_directories(box, deb):
    shutil.copy(deb, box.path("/srv/spoold.deb"))
    box.run("apt-get install --yes /srv/spoold.deb")
    box.run("echo 'slots = 3' >/etc/spoold.toml; systemctl reload spoold")
    short = " ".join(f"{name}={value}" for name, value in examples.SHORT.items())
    workloads = {examples.WINDOW: examples.check_window, examples.STAGES: examples.check_stages}
    for example, check in workloads.items():
        shutil.copytree(example, box.path(f"/srv/{example.name}"))
        check(box.run(f"{short} SPOOLD_QUEUE=default /srv/{example.name}/directory.sh"))
        box.run(f"spoold prune --older-than 0; {short} /srv/{example.name}/drop.sh")
        check(box.run("cat /var/lib/spoold/output/*/*/1/stdout.0"))
