"""A mount that hangs holds up only the work that needs it. Spools have tests of their own."""

import sqlite3
import sys
from contextlib import closing
from subprocess import PIPE

import pytest

from spoold.protocol.queries import Status
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]


def others_go_on(daemon):
    daemon.run("status")
    daemon.run("submit", "--wait", "--", "true")


def test_tasks_that_cannot_reach_their_files_end_by_timeout_cancel_and_stop(daemon, mount):
    script = mount.path / "script.sh"
    script.write_text('#!/bin/sh\ncd "$(dirname "$0")"\n')
    script.chmod(0o755)
    daemon.start("stop_timeout = 0\nkill_after = '1h'\n[queues.far]\nslots = 9")
    daemon.run("submit", "--wait", "--name", "true", "-", input=":")  # its runner keeps the copy
    daemon.run("pause", "far")
    hanging = {
        "script": [script],
        "directory": ["--cwd", mount.path, "--", "true"],
        "forked": ["--cwd", mount.path, "--nice", 1, "--", "true"],
        "program": ["--", script],
        "path": ["--env", f"PATH={mount.path}", "--", script.name],
    }
    for name, arguments in hanging.items():
        daemon.run("submit", "--queue", "far", "--name", name, "--timeout", 1, *arguments)
    for name in ("to-cancel", "to-stop"):
        daemon.run("submit", "--queue", "far", "--name", name, *hanging["directory"])
    mount.hang()
    daemon.run("resume", "far")
    daemon.until_count("queued", 0)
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
    assert "what it saved" not in daemon.run("show", "script").stdout


def test_a_job_on_the_mount_delays_only_the_jobs_that_come_after_it(daemon, mount):
    (mount.path / "batch").mkdir()
    (mount.path / "batch/a.sh").write_text(daemon.mark("batch"))
    (mount.path / "program").write_text(daemon.mark("program"))
    (mount.path / "program").chmod(0o755)
    yearly = "schedule = '@yearly'"
    daemon.start(f"""
        jobs.batch = {{{yearly}, command = '{mount.path}/batch'}}
        jobs.program = {{{yearly}, command = '{mount.path}/program --flag'}}
        jobs.sequel = {{{yearly}, command = '{daemon.mark("sequel")}', after = 'batch'}}
        jobs.local = {{{yearly}, command = '{daemon.mark("local")}'}}
    """)
    others_go_on(daemon)
    daemon.stop()
    with closing(sqlite3.connect(daemon.paths.database)) as db, db:
        db.execute("UPDATE schedules SET served = 1")
    mount.hang()

    daemon.start().until_marked("local")
    others_go_on(daemon)
    assert not daemon.states().keys() & {"batch", "program", "sequel"}
    mount.thaw()
    daemon.until_marked("program", "sequel")
    daemon.wait()
    assert [word for word in daemon.trace() if word != "program"] == ["local", "batch", "sequel"]


def test_the_daemon_starts_and_a_queue_waits_until_its_links_can_be_followed(daemon, mount):
    """Until then, nobody knows that `trap` would have its files run as scripts."""
    (mount.path / "link").symlink_to(daemon.spool)
    for name in ("sound", "trap"):
        (daemon.root / "spool.d" / name).mkdir(0o700, parents=True)
        daemon.drop(f"{name}.txt", daemon.mark("ran-as-a-script"), queue=name)
    mount.hang()
    daemon.start(f"""
        queues.sound = {{handler = 'true', settle = 0.1, done = '{mount.path}/done'}}
        queues.trap = {{handler = 'true', settle = 0.1, done = '{mount.path}/link'}}
    """)
    daemon.drop("local.sh", daemon.mark("local"))
    daemon.until_marked("local")
    assert f"{mount.path}/done does not answer" in daemon.run("status").stdout

    mount.thaw()
    until((mount.behind / "done/sound.txt").exists)
    until(lambda: "would be run as scripts" in str(daemon.ask(Status())["troubles"]))
    assert (daemon.root / "spool.d/trap/trap.txt").exists()
    assert daemon.trace() == ["local"]


def test_commands_answer_and_name_the_path_that_does_not(make_daemon, mount):
    config = f"[queues.data]\nhandler = 'true'\nsettle = 0.1\ndone = '{mount.path}/done'\n"
    serving, edited, stopped = make_daemon().start(config), make_daemon().start(), make_daemon()
    stopped.start(config).stop()
    serving.drop("a.txt", "data", queue="data")
    place = f"{mount.path}/done/a.txt"
    until(lambda: serving.wait() and serving.show("a.txt")["file"] == place)
    serving.configure(f"slots = 7\n{config}")
    edited.configure(config)
    (unused := make_daemon()).configure(f"jobs.far.command = '{mount.path}/batch'")
    mount.hang()

    reload = serving.begin("reload")
    expected = [  # all at once, since each waits some seconds for the mount
        (serving.begin("check"), 78, "done"),
        (unused.begin("check"), 78, "batch"),
        (edited.begin("reload"), 78, "done"),
        (stopped.begin("status"), 69, "done"),
    ]
    assert serving.show("a.txt")["file"] == place
    others_go_on(serving)
    for command, status, name in expected:
        said = "".join(command.communicate(timeout=PATIENCE))
        assert f"{mount.path}/{name} does not answer" in said and command.returncode == status
    assert reload.wait(PATIENCE) == 0 and serving.json("status")["queues"][0]["slots"] == 7
    assert serving.stop() == 0


HOLDS_A_FILE = """
import os, sys
from spoold.system.loop import Loop
from spoold.process import helpers

def ask():
    print((yield from helpers.run(loop, ["cat"], 60, {}, b"answer")).stdout, file=result)

loop = Loop()
helpers.prepare()
result = open(sys.argv[2], "w", buffering=1)
os.open(sys.argv[1], os.O_RDONLY)
input("open\\n")
loop.begin(ask())
while True:
    loop.turn()
"""


def test_a_helper_runs_while_a_file_is_open_on_the_mount(daemon, mount):
    """Only the first close on this mount waits for bindfs. On sshfs, every close waits."""
    (mount.behind / "drop").touch()
    command = [sys.executable, "-c", HOLDS_A_FILE, mount.path / "drop", mount.behind / "result"]
    holder = daemon.popen(command, stdin=PIPE, stdout=PIPE, bufsize=0)
    holder.stdout.readline()
    mount.hang()
    holder.stdin.write(b"go on\n")
    until(lambda: (mount.behind / "result").read_text() == "b'answer'\n")


def test_a_link_that_leads_done_into_the_spool_does_not_have_files_handled_again(daemon):
    (daemon.root / "link").symlink_to(daemon.spool)
    daemon.start(f"handler = 'true'\nsettle = 0.1\ndone = '{daemon.root}/link/old'")
    daemon.drop("a.txt", "data")
    until((daemon.spool / "old/a.txt").exists)
    daemon.wait()
    assert daemon.states() == {"a.txt": "succeeded"}
