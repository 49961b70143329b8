"""The checkout, and running the tools that build it."""

import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "fc5551d", "0.2.0": "8e2158d"}
LOCKED = ["--constraint", PROJECT / "requirements.lock"]

# For the box. It holds its slot until /srv/go exists.
HELD = "echo run >> /srv/runs; until [ -e /srv/go ]; do sleep 0.05; done; echo done; exit 7"
ANN_LOGS_IN = "systemd-run -q --wait loginctl enable-linger ann; systemctl start user@1000"

# Prints "1" and "2". The inner spoold_go has to start a spoold of its own.
NESTED_SHELL = """
    set -euo pipefail
    inner() { spoold_go echo "$1"; spoold_wait; }
    eval "$(spoold shell -j 1)"
    for n in 1 2; do spoold_go inner "$n"; done
    spoold_wait
"""

# Calls spoold by each of its other names, and prints those names.
OTHER_NAMES = """
    PATH=/usr/lib/spoold/bin:/usr/local/lib/spoold/bin:$PATH
    for name in xargs parallel sem; do [ $(type -P $name) -ef /usr/bin/spoold-cron ]; done
    /usr/bin/spoold-cron -c 'echo cron'
    echo xargs | xargs echo
    parallel echo ::: parallel
    sem --fg echo sem
"""


def run(*command, **options):
    """It must succeed. Returns its stdout."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, (command, done.stdout[-3000:], done.stderr[-3000:])
    return done.stdout


def install(box, deb):
    shutil.copy(deb, box.path("/srv/spoold.deb"))
    return box.run("dpkg --install --force-confold /srv/spoold.deb")
