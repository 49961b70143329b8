"""Spools that another host writes, where no event comes. sshfs, on a pipe, stands for NFS."""

import socket
import subprocess
from pathlib import Path

import pytest

from tests.rigs import needs
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]

SFTP_SERVER = "/usr/lib/openssh/sftp-server"


def test_scripts_and_data_files_that_raise_no_event_are_found(daemon):
    needs.tools("sshfs", SFTP_SERVER)
    far, near = daemon.root / "far", daemon.root / "near"
    for directory in (far / "scripts", far / "data", near):
        directory.mkdir(0o700, parents=True)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        daemon.popen([SFTP_SERVER], stdin=theirs, stdout=theirs)
        options = "passive,dir_cache=no,attr_timeout=0,entry_timeout=0"
        mount = ["unshare", "--mount", "sshfs", "-f", "-o", options, f":{far}", near]
        sshfs = daemon.popen(mount, stdin=ours, stdout=ours, stderr=subprocess.DEVNULL)
    until(lambda: "fuse.sshfs" in Path(f"/proc/{sshfs.pid}/mounts").read_text())
    handler = daemon.mark('$(cat "$1")')
    daemon.start(
        f"spool = '{near}/scripts'\nsettle = 0.1\n"
        f"[queues.data]\nspool = '{near}/data'\nsettle = 0.1\nhandler = '{handler}'",
        wrapper=["nsenter", f"--target={sshfs.pid}", "--mount"],
    )
    assert daemon.json("status")["queues"][0]["protection"] == "partial"
    (far / "scripts/a.sh").write_text(daemon.mark("script"))
    (far / "data/in").mkdir()
    (far / "data/in/a.csv").write_text("data")
    daemon.until_marked("script", "data")
    daemon.wait()
    assert (far / "data/.done/in/a.csv").read_text() == "data"
    assert daemon.json("status")["troubles"] == []
