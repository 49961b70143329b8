"""A mount that hangs holds up only the work that needs it. Spools have tests of their own."""

import pytest

pytestmark = [pytest.mark.root, pytest.mark.rig]


def others_go_on(daemon):
    daemon.run("status")
    daemon.run("submit", "--wait", "--", "true")


def test_tasks_that_cannot_reach_their_files_end_by_timeout_cancel_and_stop(daemon, mount):
    script = mount.path / "script.sh"
    script.write_text('#!/bin/sh\ncd "$(dirname "$0")"\n')
    script.chmod(0o755)
    daemon.start("stop_timeout = 0\nkill_after = '1h'\n[queues.far]\nslots = 9")
    daemon.run("pause", "far")
    hanging = {
        "directory": ["--cwd", mount.path, "--", "true"],
        "forked": ["--cwd", mount.path, "--nice", 1, "--", "true"],
        "program": ["--", script],
        "path": ["--env", f"PATH={mount.path}", "--", script.name],
        "script": [script],
    }
    for name, arguments in hanging.items():
        daemon.run("submit", "--queue", "far", "--name", name, "--timeout", 1, *arguments)
    for name in ("to-cancel", "to-stop"):
        daemon.run("submit", "--queue", "far", "--name", name, *hanging["directory"])
    mount.hang()
    daemon.run("resume", "far")
    daemon.until_count("running", len(hanging) + 2)
    daemon.run("cancel", "to-cancel")
    others_go_on(daemon)

    daemon.until_count("running", 1)
    assert daemon.stop() == 0
    assert daemon.states() == {
        **dict.fromkeys(hanging, "timed-out"),
        "to-cancel": "cancelled",
        "to-stop": "interrupted",
        "true": "succeeded",
    }
    assert "a mount that hangs" in daemon.run("show", "directory").stdout
