"""A boot that never ends, with a script in the place of systemctl."""

import socket
import time

from tests.rigs.waiting import until

NEVER_BOOTS = """#!/bin/sh
printf 'Job=%%s\\nActiveEnterTimestampMonotonic=%%s\\n\\n' '' %d 7 0
printf 'Job=8\\nActiveEnterTimestampMonotonic=0\\n'
"""


def test_a_backlog_waits_five_minutes_for_the_boot_and_no_longer(daemon):
    def boot_began(seconds_ago):
        systemctl.write_text(NEVER_BOOTS % ((time.monotonic() - seconds_ago) * 1e6))
        systemctl.chmod(0o755)

    systemctl = daemon.scratch / "systemctl"
    daemon.env["PATH"] = f"{daemon.scratch}:{daemon.env['PATH']}"
    daemon.env["NOTIFY_SOCKET"] = str(daemon.root / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(daemon.env["NOTIFY_SOCKET"])
        boot_began(0)
        daemon.start("").submit(daemon.mark("ran"))
        assert daemon.show(1)["waiting"] == "the host is still booting"
        daemon.drop("awaited.sh", ":")
        daemon.wait("awaited.sh")
        daemon.run("xargs", "--queue", "default", "true", input="borrowed")
        assert daemon.trace() == []

        boot_began(298)
        daemon.restart()
        daemon.until_marked("ran")
        until(lambda: "has not booted in 5m" in daemon.journal())
