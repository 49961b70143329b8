"""The daemon as PID 1, as the how-to on containers runs it."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.rigs import manual, needs, processes
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.slow]

PAGE = "docs/how-to/container.md"
NAMESPACE = ["unshare", "--pid", "--kill-child", "--mount-proc"]
AS_IN_DOCKER = ["setpriv", "--bounding-set=-sys_admin"]


def children(pid):
    return [each for each in processes.every_pid() if processes.stat(each)[1:2] == [str(pid)]]


def test_as_pid_1_it_logs_a_job_reaps_orphans_and_drains_on_term(daemon):
    needs.tools("unshare", "setpriv", "nsenter")
    [command] = re.findall(r"(?m)^CMD (.*)", manual.blocks(PAGE, "dockerfile")[0])
    assert json.loads(command) == ["spoold", "serve"]  # which is what `start` runs
    daemon.start(manual.blocks(PAGE, "toml")[0], wrapper=[*NAMESPACE, *AS_IN_DOCKER])
    [init] = children(daemon.process.pid)
    [served] = children(init)
    daemon.command = ["nsenter", f"--target={init}", "--pid", "--mount", *daemon.command]

    for line in manual.blocks(PAGE, "sh")[-1].splitlines():
        shown = daemon.run(*line.removeprefix("docker exec jobs spoold ").split()).stdout
    until(lambda: "task 1 (disk) stdout: Filesystem" in daemon.journal())
    assert "is running" in shown and "protection" not in shown
    daemon.drop("first.sh", ":")
    daemon.wait("first.sh")
    assert "because the daemon lacks CAP_SYS_ADMIN" in daemon.run("status").stdout

    orphan = f"({daemon.gate('orphan')}) &"
    daemon.popen([*daemon.command[:-1], "sh", "-c", orphan]).wait(PATIENCE)
    [adopted] = set(children(init)) - {served}
    daemon.open("orphan")
    until(lambda: not Path(f"/proc/{adopted}").exists())

    daemon.submit(f"{daemon.mark('on')}; {daemon.gate()}; echo drained", "--name", "last")
    daemon.until_marked("on")
    os.kill(init, signal.SIGTERM)
    until(lambda: "stopping" in daemon.journal())
    daemon.open()
    assert daemon.process.wait(PATIENCE) == 0
    assert "(last) stdout: drained" in daemon.journal()
