"""Several users on one host: --owner, priority, a queue for a group, and a web application."""

import gzip
import json
import subprocess

import pytest

from tests.rigs import bundle as bundles
from tests.rigs import manual
from tests.rigs.users import with_groups
from tests.rigs.waiting import PATIENCE

pytestmark = pytest.mark.root

# Calls the application as a WSGI server would, and prints the replies.
VISITOR = """
import io, json, app
def call(method, path, body=b""):
    statuses = []
    environ = {"REQUEST_METHOD": method, "PATH_INFO": path, "wsgi.input": io.BytesIO(body)}
    environ["CONTENT_LENGTH"] = len(body)
    [reply] = app.application(environ, lambda s, _: statuses.append(s))
    return statuses[0][:3], reply.decode("latin-1")
posted = call("POST", "/", b"upload" * 1000)
while (result := call("GET", "/" + posted[1]))[0] == "202":
    pass
print(json.dumps([posted[0], result, call("GET", "/*")[0]]))
"""


def test_owner_chooses_one_users_tasks_for_list_cancel_and_retry(served, user):
    def states():
        return [task["state"] for task in served.tasks()]

    served.run("pause")
    for name in ("games", "www-data", "games"):
        user(name).submit("false", "--name=job")
    assert [task["id"] for task in served.tasks("--owner=games")] == [1, 3]
    served.run("cancel", "--owner=www-data", "job")
    assert states() == ["queued", "cancelled", "queued"]
    assert "another owner" in served.run("cancel", "--owner=www-data", 1, status=1).stderr
    served.run("retry", "--owner=www-data", "--state=cancelled")
    served.run("cancel", "--owner", user("games").uid)
    assert states() == ["cancelled", "queued", "cancelled"]
    served.run("resume")
    served.wait(2, status=1)
    assert served.run("retry", "--owner=games").stdout == ""
    assert served.run("retry", "--owner=www-data").stdout == "task 2 (job) is queued again\n"
    assert "sudo" in user("games").run("cancel", "--owner=www-data", status=77).stderr
    assert "not a user" in served.run("list", "--owner=no-such-user", status=2).stderr


def test_only_its_owner_sees_a_command_or_changes_a_priority(served, user):
    served.run("pause")
    task = user("games").run("submit", "--", "echo", "hunter2").stdout.strip()
    assert "echo hunter2" in user("games").run("list").stdout
    assert "hunter2" not in user("www-data").run("list").stdout
    user("www-data").run("priority", -5, task, status=77)
    user("games").run("priority", -5, task)


def test_roots_bare_wait_answers_for_its_drops_and_not_for_other_users_failures(served, user):
    user("games").run("submit", "--wait", "--", "false", status=1)
    served.run("wait")
    served.drop("fail.sh", "false", queue="own").chmod(0o644)
    served.until_count("failed", 2)
    assert "fail.sh" in served.run("wait", status=1).stderr


def test_a_group_without_a_user_admits_only_its_members_each_as_themselves(daemon, user):
    daemon.start('[queues.tapes]\ngroup = "tapes"', wrapper=with_groups(daemon))
    done = user("backup").run("submit", "--wait", "--queue=tapes", "--", "id", "-un")
    assert done.stdout == "backup\n"
    assert '"tapes"' in user("games").run("submit", "--queue=tapes", "--", "id", status=77).stderr
    for name, status in {"backup": 0, "games": 77}.items():
        user(name).run("xargs", "--queue=tapes", "true", status=status and None)
    assert [task["id"] for task in daemon.tasks()] == [1, 2]
    assert user("backup").shell(f"touch {daemon.root}/spool.d/tapes/a.sh", status=1).stderr


def test_the_how_tos_web_application_queues_work_and_reads_the_result(daemon, user, bundle):
    page = "docs/how-to/web-application.md"
    daemon.start(*manual.blocks(page, "toml"), wrapper=with_groups(daemon))
    (daemon.scratch / "app.py").write_text(*manual.blocks(page, "python"))
    env = daemon.env | {"PYTHONPATH": str(bundle.parents[1] / "lib")}
    options = {"env": env, "stdout": subprocess.PIPE, **user("www-data").identity}
    visitor = daemon.popen([bundles.PYTHON, "-c", VISITOR], **options)
    posted, (status, body), guessed = json.loads(visitor.communicate(timeout=PATIENCE)[0])
    assert (posted, status, guessed) == ("202", "200", "404")
    assert gzip.decompress(body.encode("latin-1")) == b"upload" * 1000
    assert daemon.show(1)["user"] == "www-data"


def test_status_without_a_daemon_exits_69_also_for_one_who_cannot_read_the_state(served, user):
    served.stop()
    assert "not running" in user("games").run("status", status=69).stderr


def test_cancel_by_state_ends_a_fan_outs_command_too(served, user):
    (job := served.scratch / "job.sh").write_text(served.traced("job", served.gate()))
    fan_out = user("games").begin("xargs", "--queue=default", "sh", job)
    served.until_marked("+job")
    assert "is cancelled" in served.run("cancel", "--state=running").stdout
    served.until_count("cancelled", 1)
    assert fan_out.wait(PATIENCE) != 0
