"""The how-to on Ansible, with the real ansible-core and a real systemd."""

import json

import pytest

from tests.rigs import manual

pytestmark = [pytest.mark.root, pytest.mark.rig, pytest.mark.slow]

PAGE = "docs/how-to/ansible.md"
INSTALLED = "/etc/spoold.toml.d/backup.toml"


def test_the_playbooks_deploy_a_job_refuse_a_mistake_and_drain_the_queues(make_box, bundle):
    box = make_box(packages=["ansible-core"]).install(bundle)
    (config,), playbooks = manual.blocks(PAGE, "toml"), manual.blocks(PAGE, "yaml")
    deploy, maintain = (f'sudo() {{ "$@"; }}; cd; {each}' for each in manual.blocks(PAGE, "sh"))
    box.run("mkdir /root/files")
    for name, content in zip(("deploy.yml", "maintain.yml"), playbooks, strict=True):
        box.path(f"/root/{name}").write_text(content)

    box.path("/root/files/backup.toml").write_text(config)
    assert "30 2 * * *" in box.run(deploy)
    box.run("spoold submit --job backup --wait; test -s /var/backups/etc.tar.gz")

    box.path("/root/files/backup.toml").write_text(config.replace("schedule", "shedule"))
    assert "shedule" in box.run(deploy, status=2)
    assert box.path(INSTALLED).read_text() == config

    # The task lasts until it has seen the drain wait for it, with the maintenance yet to come.
    task = """
        until spoold status | grep paused; do sleep 0.1; done
        spoold submit --name=later -- test -e /var/tmp/maintained
        pgrep -f 'pause --[w]ait' && test ! -e /var/tmp/maintained
    """
    box.run("spoold submit --name=early -", input=task)
    box.until("spoold list --state running | grep early")
    box.run(f"{maintain} spoold wait early later")
    assert not json.loads(box.run("spoold status --json"))["queues"][0]["paused"]
