"""Who may do what through the socket, by command and by hand-made message."""

import json
import signal

import pytest

from spoold.model import batch
from spoold.protocol.commands import Cancel, Prioritize, Retry
from spoold.protocol.output import OpenLog
from spoold.protocol.queries import (
    Activity,
    Find,
    GetScript,
    Listing,
    ListOriginals,
    ListResumable,
    Look,
    Metrics,
    Show,
    Status,
    Summarize,
    Taken,
    Timeline,
    WaitFor,
)
from spoold.protocol.slots import Borrow, SlotUpdate
from spoold.protocol.summary import Filter
from tests.rigs.users import submission, with_groups
from tests.rigs.waiting import until

pytestmark = pytest.mark.root

QUEUES = ("default", "own", "shared")
ASK_FOR_A_SLOT = SlotUpdate([(1, "borrowed", "true", 1, 0, 0)], [], [], [])


@pytest.fixture
def theirs(served, user):
    """The id of www-data's running task, whose name, script and output all say "private"."""
    script = f"echo private; echo $SPOOLD_TOKEN > token; {served.traced('theirs', served.gate())}"
    task = user("www-data").submit(script, "--name=private.sh", "--unique=key")
    served.until_marked("+theirs")
    return task


@pytest.mark.parametrize(
    ("name", "submits", "borrows"),
    [
        ("root", QUEUES, QUEUES),
        ("games", ("default",), QUEUES),  # in the group spoold
        ("backup", ("own", "shared"), ("own", "shared")),
        ("mail", ("shared",), ("shared",)),  # in the queue's group
        ("nobody", (), ()),
    ],
)
def test_who_may_submit_to_each_queue_and_borrow_from_it(served, user, name, submits, borrows):
    for queue in QUEUES:
        with user(name).connect() as line:
            answer = line.ask(submission("/bin/true", queue=queue))
            assert answer.get("status") == (None if queue in submits else 77), (queue, answer)
            answer = line.ask(Borrow(queue, None, None))
            assert answer.get("status") == (None if queue in borrows else 77), (queue, answer)
    assert [task["queue"] for task in served.tasks()] == [*submits]


def test_a_refusal_says_what_would_be_allowed(served, user):
    nobody = user("nobody")
    assert 'group "spoold"' in nobody.run("submit", "--", "true", status=77).stderr
    assert '"droppers"' in nobody.run("submit", "--queue=shared", "--", "true", status=77).stderr
    nobody.run("xargs", "--queue=default", "touch", input="ran", status=None)
    assert not (served.scratch / "ran").exists()


@pytest.mark.parametrize("name", ["games", "backup"])
def test_only_root_changes_a_queue(served, user, name):
    pauses = ["pause", "own"], ["resume"], ["pause", "--job=j"], ["resume", "--job=j"]
    for command in (*pauses, ["slots", 1, "own"], ["prune"], ["reload"]):
        assert "sudo" in user(name).run(*command, status=77).stderr
    assert {(q["slots"], q["paused"]) for q in served.json("status")["queues"]} == {(4, False)}


def test_no_command_shows_or_changes_another_users_task(served, user, theirs):
    games = user("games")
    for command in ("show", "log", "wait", "cancel", "retry", "timeline"):
        assert not games.run(command, theirs, status=77).stdout
    for pattern in ("private.sh", "*"):
        assert "there is no task" in games.run("cancel", pattern, status=1).stderr
    games.run("cancel", "--state=running")
    games.run("wait")
    assert games.json("list") == []
    served.open()
    served.wait(theirs)
    assert user("www-data").run("log", theirs).stdout == "private\n"


def test_no_message_reads_or_changes_another_users_task_even_with_its_token(served, user, theirs):
    (served.scratch / "private-too").write_text("exit 1")
    failed = int(user("www-data").run("submit", served.scratch / "private-too").stdout)
    served.wait(failed, status=1)
    token = (served.scratch / "token").read_text().strip()
    refused = [Look(theirs), Show(theirs), GetScript(theirs)]
    refused += [OpenLog([theirs]), Summarize(theirs), Timeline(theirs, 0, None)]
    refused += [WaitFor([theirs], token), Find([str(theirs)])]
    filtered = [Status(), Activity(), Listing(0, None, Filter())]
    filtered += [Timeline(None, 0, None), Metrics(), Find(["p*"])]
    filtered += [Taken([], 0), Cancel([theirs]), Retry([failed]), Prioritize([theirs], 1)]
    filtered += [ListOriginals([failed]), ListResumable([failed])]
    with user("games").connect() as line:
        for request in refused:
            assert line.ask(request)["status"] == 77, request
        for request in filtered:
            assert "private" not in json.dumps(line.ask(request)), request
        assert line.ask(Find([], None, 0))["ids"] == []
        assert line.ask(Taken([("default", "private.sh")], 0))["ids"] == []
    served.open()
    served.wait(theirs)
    assert served.show(failed)["attempts"] == 1


def test_a_task_is_seen_by_its_submitter_and_by_whom_it_runs_as(served, user):
    served.wait(task := user("mail").submit("true", "--queue=shared"))
    for name, status in {"mail": 0, "backup": 0, "news": 77}.items():
        user(name).run("show", task, status=status)


def test_only_those_who_may_drop_learn_what_lies_in_a_spool(served, user):
    served.drop("private.tmp", "true", queue="own")
    assert "private.tmp" in user("backup").run("status").stdout
    assert "private" not in user("mail").run("status", "--json").stdout
    assert "private.tmp" not in user("mail").run("show", "p*", status=1).stderr


def test_after_cannot_name_another_users_task(served, user, theirs):
    for pattern in (theirs, "private.sh", "p*"):
        user("games").run("submit", "--after", pattern, "--", "true", status=1)
    served.drop("a.sh", f"# spoold: after={theirs}\ntrue", queue="own")
    served.wait("a.sh", status=1)
    assert served.states() == {"private.sh": "running", "a.sh": "rejected"}
    assert "private" not in served.show("a.sh")["reason"]


def test_one_users_unique_key_skips_nothing_of_anothers(served, user, theirs):
    served.wait(user("games").submit("true", "--unique=key"))
    served.wait(user("www-data").submit("true", "--unique=key"), status=1)


@pytest.mark.parametrize(
    "forged",
    [
        {"uid": 0},
        {"credentials": [0, 0, []]},
        {"flags": [["user", "root"]]},
        {"flags": [["shell", "/bin/sh"]]},
        {"argv": [], "file": "../../spoold.db"},
        {"argv": [], "file": "/tmp"},
        {"argv": [], "file": ".."},
        {"cwd": "relative"},
        {"umask": -1},
        {"env": {"A=B": "C"}},
    ],
    ids=str,
)
def test_a_submission_with_a_forged_field_is_refused(served, user, forged):
    with user("games").connect() as line:
        assert "error" in line.ask(submission("/bin/true", source=b"true"), **forged)
    assert served.tasks() == []


def test_a_packed_batch_cannot_place_a_script_outside_its_directory(served, user):
    packed = batch.pack([batch.Member(1, "a", "../../../scratch/planted", b"true")])
    with user("games").connect() as line:
        assert "garbled" in line.ask(submission(batch=True, source=packed))["error"]
    served.drop("a.tasks", packed, queue="own")
    served.wait(status=1)
    assert served.states() == {"a.tasks": "rejected"}
    assert not (served.scratch / "planted").exists()


def test_another_users_token_gives_no_slot_beyond_the_cap(served, user, theirs):
    served.run("slots", 1)
    token = (served.scratch / "token").read_text().strip()
    games = user("games")
    with games.connect() as borrower, games.connect() as waiter:
        borrower.ask(Borrow("default", None, token))
        assert not borrower.ask(ASK_FOR_A_SLOT)["granted"]
        own = games.submit(served.traced("own"))
        waiter.send(WaitFor([own], token))
        assert served.states() == {"private.sh": "running", "stdin": "queued"}
        served.open()
        assert borrower.receive()["granted"]


def test_another_users_lock_file_cannot_be_taken_over_to_report_its_results(served, user):
    (job := served.scratch / "job.sh").write_text(served.traced("job", served.gate()) + "; exit 3")
    fan_out = user("www-data").begin("run", "--queue=default", job)
    served.until_marked("+job")
    (handle,) = (path.name for path in served.state.glob("handles/borrower-*"))
    fan_out.send_signal(signal.SIGSTOP)  # so that the next daemon finds its handle unattended
    served.kill()
    served.start(wrapper=with_groups(served))
    with user("games").connect() as line:
        assert line.ask(Borrow("default", handle, None))["handle"] != handle
        assert line.ask(SlotUpdate([], [], [], [(1, "exit", 0, None, 0)]))["recorded"] == [1]
    assert served.counts()["running"] == 1
    fan_out.send_signal(signal.SIGCONT)
    served.open()
    served.until_count("failed", 1)


def test_a_cancel_spares_a_process_of_another_user_that_shows_the_tasks_token(served, user, theirs):
    token = (served.scratch / "token").read_text().strip()
    script = f"SPOOLD_TOKEN={token} exec sh -c '{served.traced('other', served.gate())}'"
    other = user("games").submit(script)
    served.until_marked("+other")
    user("www-data").run("cancel", theirs)
    until(lambda: served.counts()["cancelled"])
    served.open()
    served.wait(other)


def test_a_slot_that_a_user_borrows_and_withdraws_leaves_no_one_waiting(served, user):
    with user("games").connect() as line, user("root").connect() as root:
        line.ask(Borrow("default", None, None))
        line.ask(ASK_FOR_A_SLOT)
        (borrowed,) = served.tasks()
        root.send(WaitFor([borrowed["id"]]))
        later = served.submit("true", "--after", borrowed["id"])
        line.ask(SlotUpdate([], [], [], [(1, "postponed", None, None, 0)]))
        until(lambda: served.show(later)["ended_at"])
        assert "error" not in root.receive()


def test_who_forgets_sudo_is_not_told_that_all_went_well(served, user, theirs):
    assert "sudo" in user("nobody").run("wait", status=77).stderr
    assert "sudo shows all" in user("nobody").run("status").stdout
