"""What a confined no-op costs beside a bare `systemd-run --wait`, under a throw-away systemd."""

import os
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import method
from tests.rigs import box as boxes
from tests.rigs import bundle

TASKS = 50
QUEUE = '[queues.{}]\nuser = "nobody"\nslots = 1\nsystemd = {}\n'
SANDBOX = ["ProtectSystem=strict", "ProtectHome=yes", "PrivateTmp=yes", "PrivateNetwork=yes"]
CONFIG = QUEUE.format("least", ["NoNewPrivileges=yes"]) + QUEUE.format("sandbox", SANDBOX)
BY_HAND = f"for n in $(seq {TASKS}); do systemd-run --quiet --wait {{}} /bin/true; done"
SCRIPTS = {
    "systemd-run": BY_HAND.format(""),
    "a task with one property": "spoold submit --wait --queue least /srv/no-ops.tasks",
    "with a sandbox": BY_HAND.format(" -p ".join(["--uid=nobody", *SANDBOX])),
    "a task in that sandbox": "spoold submit --wait --queue sandbox /srv/no-ops.tasks",
}


def milliseconds_each(box, script):
    began = time.perf_counter()
    box.run(script)
    return (time.perf_counter() - began) * 1000 / TASKS


def run():
    if os.geteuid() or not all(map(shutil.which, boxes.TOOLS)):
        print(f"\nConfinement is not measured: that needs root, {', '.join(boxes.TOOLS)}.")
        return
    with tempfile.TemporaryDirectory() as directory, boxes.Box() as box:
        box.install(bundle.build(Path(directory)))
        box.run("cat > /etc/spoold.toml; systemctl reload spoold", input=CONFIG)
        box.run("cat > /srv/no-ops.tasks", input="/bin/true\n" * TASKS)
        contenders = {name: partial(milliseconds_each, box, s) for name, s in SCRIPTS.items()}
        samples = method.interleave(contenders)
    against = ["systemd-run", "with a sandbox"]
    method.report("One confined no-op after another, in milliseconds", samples, against, digits=1)
