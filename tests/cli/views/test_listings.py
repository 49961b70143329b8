"""What list, show and status say of commands, batches, earlier runs and waiting."""

import re
import time
from datetime import datetime

from spoold import Client
from spoold.cli.views import details
from spoold.model.task import Task
from spoold.protocol.queries import Status
from spoold.protocol.summary import LONGEST_COMMAND, TaskSummary
from spoold.store.history import PAGE
from tests.rigs.manual import PROJECT
from tests.rigs.waiting import until


def names(tasks):
    return [task["name"] for task in tasks]


def test_list_chooses_by_name_glob_and_time_and_shows_batches(daemon):
    daemon.start()
    for name in ("dump", "a[1]", "dump"):
        daemon.wait(daemon.submit("true", "--name", name))
    since = datetime.fromtimestamp(time.time()).astimezone().isoformat()
    daemon.wait(daemon.submit("echo one\necho two", "--name=night.tasks"))
    assert [task["id"] for task in daemon.tasks("dump")] == [1, 3]
    assert names(daemon.tasks("a[1]", "d?m*")) == ["dump", "a[1]", "dump"]
    assert names(daemon.tasks("--since", since)) == ["night.tasks:1", "night.tasks:2"]
    assert [task["kind"] for task in daemon.tasks("night*")] == ["batch", "line", "line"]
    assert daemon.tasks("absent") == []
    assert re.search(r"4 +night.tasks .*batch.*\n.* echo one\n", daemon.run("list").stdout)


def test_a_command_is_in_every_view_and_never_in_the_journal(daemon):
    daemon.start()
    daemon.run("submit", "--wait", "--", "false", "old secret\x1b", status=1)
    daemon.run("submit", "--", "sh", "-c", daemon.gate(), "new secret")
    daemon.until_count("running", 1)
    for command in (["list"], ["status"], ["top"]):
        output = daemon.run(*command).stdout
        assert r"false 'old secret\x1b'" in output and "'new secret'" in output
    assert "false 'old secret" in daemon.run("show", 1).stdout
    assert "secret" not in daemon.journal()


def test_long_names_and_commands_are_all_listed_and_only_show_has_a_command_whole(daemon):
    name, word = "😀" * 1024, "😀" * 2 * LONGEST_COMMAND
    with Client(daemon.start().root) as spool:
        spool.submit(["echo", word], name=name, delay="1h")
        spool.submit_batch([["echo", word]] * PAGE, name=name[:-9], delay="1h")
        listed = spool.list()
    assert [task.id for task in listed] == [*range(1, PAGE + 3)]
    assert listed[0].command == ["echo", word[: LONGEST_COMMAND - 5] + "…"]
    assert daemon.show(1)["command"] == ["echo", word]


def test_show_sets_a_run_beside_the_earlier_ones_of_its_name():
    def run(number, took, state="succeeded"):
        task = Task(number, "script", "dump", "default", 0, 0, 1, state)
        return TaskSummary.of(task._replace(started_at=1, ended_at=1 + took), None)

    earlier = [run(1, 60), run(2, 1, "failed"), run(3, 50), run(4, 70)]
    assert details._comparison(run(5, 180), earlier) == "3.0 times the usual 1m"
    bars = [len(row[-1].text) for row in details._runs([*earlier, run(5, 200)]).rows]
    assert bars == [6, 0, 5, 7, 20]


def test_show_of_a_name_has_its_earlier_runs_and_no_others(daemon):
    daemon.start()
    for name in ("dump", "other", "dump", "dump"):
        daemon.wait(daemon.submit("true", "--name", name))
    assert [run["id"] for run in daemon.show("dump")["earlier"]] == [1, 3]
    assert "times the usual" in daemon.run("show", "dump").stdout


def test_priority_changes_the_place_in_line_and_the_order_of_starts(daemon):
    daemon.start("slots = 1")
    busy = daemon.submit(daemon.traced("busy", daemon.gate()))
    daemon.until_marked("+busy")
    for name in "abc":
        daemon.submit(daemon.traced(name), "--name", name)
    assert daemon.run("priority", 5, "c").stdout == "task 4 (c) has priority 5\n"
    daemon.run("priority", -1, "a")
    assert [task["place"] for task in daemon.show("[abc]")] == [3, 2, 1]
    assert "2 in line" in daemon.run("show", "b").stdout
    assert "no longer queued" in daemon.run("priority", 1, busy, status=1).stderr
    daemon.open()
    daemon.wait()
    assert daemon.started() == ["busy", "c", "b", "a"]


def test_show_says_which_lock_rate_or_window_a_task_waits_for_and_until_when(daemon):
    hour = (datetime.now().hour + 2) % 24
    daemon.start(
        f'[queues.slow]\nrate = "1/h"\n[queues.night]\nwindow = "{hour:02}:00-{hour:02}:30"'
    )
    daemon.submit(daemon.traced("holder", daemon.gate()), "--lock=db", "--queue=slow")
    daemon.until_marked("+holder")
    locked, slow, night = (
        daemon.show(daemon.submit("true", flag))
        for flag in ("--lock=db", "--queue=slow", "--queue=night")
    )
    assert [each["waiting_for"] for each in (locked, slow, night)] == ["lock", "rate", "window"]
    assert '"db"' in locked["waiting"] and locked["place"] == 1
    assert 3000 < datetime.fromisoformat(slow["waiting_until"]).timestamp() - time.time() < 3601
    assert datetime.fromisoformat(night["waiting_until"]).hour == hour


def test_the_manual_lists_every_key_of_the_json(daemon):
    def keys(value):
        if isinstance(value, list):
            return {key for each in value for key in keys(each)}
        inner = {k: v for k, v in value.items() if k not in free} if isinstance(value, dict) else {}
        return {*inner, *keys([*inner.values()])} if inner else set()

    free = ("counts", "options", "backend")  # their own keys vary
    daemon.start().drop("a.tmp", "true")
    daemon.wait(daemon.submit("false", "--name=a.tasks"), status=1)
    daemon.submit(daemon.gate())
    daemon.until_count("running", 1)
    found = keys([daemon.json("status"), daemon.show("a.tasks"), daemon.show("a.tasks:1")])
    section = (PROJECT / "docs/monitoring.md").read_text().split("## JSON")[1].split("\n## ")[0]
    assert found - set(re.findall(r"`(\w+)`", section)) == set()


def test_status_and_show_tell_what_arrives_what_holds_a_slot_and_where_a_file_is(daemon):
    daemon.start('[queues.hot]\nhandler = "true"\nsettle = 0.01\n[queues.slow]\nsettle = "1h"')
    daemon.drop("later.sh", "true", queue="slow")
    daemon.drop("scan.pdf", "data", queue="hot")
    daemon.run("submit", "--wait", "--", "echo", "stored")
    held = daemon.submit("sleep 600 &")
    until(lambda: "(sleep)" in str(daemon.ask(Status())["running"]))
    until(lambda: daemon.show("scan.pdf")["file"] == f"{daemon.root}/spool.d/hot/.done/scan.pdf")
    assert re.search(r"held by +process \d+ \(sleep\)", daemon.run("show", held).stdout)
    status, text = daemon.json("status"), daemon.run("status").stdout
    assert [queue["arriving"] for queue in status["queues"]] == [[], [], ["later.sh"]]
    assert [bool(queue["protection"]) for queue in status["queues"]] == [True, False, True]
    assert 0 < status["output"]["used"] < status["output"]["limit"]
    for words in ("slow: later.sh", "protection is", "held by process", "nobody would hear"):
        assert words in text
