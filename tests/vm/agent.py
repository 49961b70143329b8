"""Runs inside the emulated machine: each line from the host is a script, and gets its result."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

ENVIRONMENT = {"HOME": "/root", "LANG": "C.UTF-8", "PATH": "/usr/sbin:/usr/bin"}


def run(script, seconds):
    # The output goes to a file, since a process in the background would keep a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        command = ["timeout", "--signal=KILL", str(seconds), "bash", "-eo", "pipefail", "-c"]
        done = subprocess.run([*command, script], stdout=output, stderr=output, env=ENVIRONMENT)
        output.seek(0)
        return done.returncode, output.read()


while not (ports := list(Path("/dev").glob("vport*"))):
    time.sleep(0.1)
with open(ports[0], "r+b", buffering=0) as port, open(port.fileno(), "w", closefd=False) as replies:
    print(json.dumps("ready"), file=replies, flush=True)
    for line in open(port.fileno(), closefd=False):  # noqa: SIM115
        print(json.dumps(run(*json.loads(line))), file=replies, flush=True)
