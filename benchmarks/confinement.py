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
CONFIG = '[queues.jail]\nuser = "nobody"\nslots = 1\nsystemd = ["NoNewPrivileges=yes"]'
BARE = "systemd-run --wait"
SCRIPTS = {
    BARE: f"for n in $(seq {TASKS}); do systemd-run --quiet --wait /bin/true; done",
    "a confined task": "spoold submit --wait --queue jail /srv/no-ops.tasks",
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
    method.report("One no-op after another, in milliseconds each", samples, [BARE], digits=1)
