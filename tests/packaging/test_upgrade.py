"""An upgrade through the package from 0.2.0, which has hot folders and jobs."""

import json

import pytest

from spoold import __version__
from tests.packaging.project import HELD, install

pytestmark = [pytest.mark.root, pytest.mark.rig]

CONFIG = """
mail_to = ""

[queues.uploads]
spool = "/srv/upload"
user = "ann"
slots = 1
handler = 'until [ -e /srv/go ]; do sleep 0.05; done; cat "$1"'
done = "/srv/done"

[jobs.backup]
command = "echo saved"
schedule = "@yearly"
expect = "400d"
"""


def test_an_upgrade_keeps_a_running_task_and_each_claimed_upload(box, released_deb, deb):
    def state_of(name):
        return json.loads(box.run(f"spoold show --json {name}"))["state"]

    install(box, released_deb("0.2.0"))
    box.run("install -d -o ann /srv/upload /srv/done")
    box.run("cat > /etc/spoold.toml; systemctl reload spoold", input=CONFIG)
    box.run("spoold submit --wait --job backup")
    box.run("cat > /var/spool/spoold/held", input=HELD)
    for name, state in {"running.csv": "running", "queued.csv": "queued"}.items():
        box.run(f"as_ann sh -c 'echo {name} > {name}; mv {name} /srv/upload/'")
        box.until(f'spoold show --json {name} | grep -q \'"state": "{state}"\'')
    box.until("[ -e /srv/runs ]")
    box.run("spoold pause default; spoold submit --name paused -- echo resumed")
    [job] = json.loads(box.run("spoold jobs --json"))

    install(box, deb)

    assert f"spoold {__version__} is ready" in box.run("journalctl -u spoold | grep ready")
    assert [*map(state_of, ("held", "running.csv", "queued.csv"))] == [*["running"] * 2, "queued"]
    assert job.items() <= json.loads(box.run("spoold jobs --json"))[0].items()
    box.run("touch /srv/go; spoold wait running.csv queued.csv")
    assert box.run("spoold log running.csv; spoold log queued.csv") == "running.csv\nqueued.csv\n"
    box.until("[ $(find /srv/done -type f | wc -l) = 2 ]")
    assert box.run("find /srv -name '*.csv' -not -path '/srv/done/*'") == ""
    box.run("spoold wait held", status=1)
    assert box.run("spoold log held; cat /srv/runs") == "done\nrun\n"
    assert "is paused" in box.run("spoold show paused")
    box.run("spoold resume default; spoold wait paused; spoold check")
    assert json.loads(box.run("spoold status --json", status=None))["troubles"] == []
