"""What a confined no-op costs beside a bare `systemd-run --wait`, under a throw-away systemd."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import method
from tests.rigs import box as boxes
from tests.rigs import bundle

QUEUE = '[queues.{}]\nuser = "nobody"\nslots = 1\nsystemd = {}\n'
SANDBOX = ["ProtectSystem=strict", "ProtectHome=yes", "PrivateTmp=yes", "PrivateNetwork=yes"]
CONFIG = QUEUE.format("least", ["NoNewPrivileges=yes"]) + QUEUE.format("sandbox", SANDBOX)

# These run in the box. Each prints the milliseconds for one of 50 no-ops, run one after another.
BY_HAND = """
import subprocess, sys, time
began = time.perf_counter()
for _ in range(50):
    subprocess.run(["systemd-run", "--quiet", "--wait", *sys.argv[1:], "/bin/true"], check=True)
print((time.perf_counter() - began) * 1000 / 50)
"""
AS_TASKS = """
import spoold, sys, time
client, began = spoold.Client(), time.perf_counter()
tasks = [client.submit(["/bin/true"], queue=sys.argv[1]) for _ in range(50)]
tasks[-1].wait()
print((time.perf_counter() - began) * 1000 / 50)
assert all(client.get(task).state == "succeeded" for task in tasks)
"""
CONTENDERS = {
    "systemd-run": (BY_HAND, ""),
    "a task with one property": (AS_TASKS, "least"),
    "with a sandbox": (BY_HAND, " -p ".join(["--uid=nobody", *SANDBOX])),
    "a task in that sandbox": (AS_TASKS, "sandbox"),
}


def measure(box, program, arguments):
    return float(box.run(f"python3 - {arguments}", input=program))


def run():
    if os.geteuid() or not all(map(shutil.which, boxes.TOOLS)):
        print(f"\nConfinement is not measured: that needs root, {', '.join(boxes.TOOLS)}.")
        return
    with tempfile.TemporaryDirectory() as directory, boxes.Box() as box:
        box.install(bundle.build(Path(directory)))
        box.run("cat > /etc/spoold.toml; systemctl reload spoold", input=CONFIG)
        contenders = {name: partial(measure, box, *each) for name, each in CONTENDERS.items()}
        samples = method.interleave(contenders)
    against = ["systemd-run", "with a sandbox"]
    method.report("One confined no-op after another, in milliseconds", samples, against, digits=1)
