"""Who may see a job, run it, and pass for one of its runs."""

import pytest

from tests.rigs import users

pytestmark = pytest.mark.root

CONFIG = """
queues.own.user = "backup"
jobs.roots.command = "id -un"
jobs.theirs = {command = "id -un", queue = "own"}
"""


def test_a_user_sees_and_runs_only_their_own_jobs_and_cannot_stand_in_for_anothers(daemon, user):
    daemon.start(CONFIG, wrapper=users.with_groups(daemon))
    owner, other = user("backup"), user("www-data")
    assert owner.run("submit", "--job=theirs", "--wait").stdout == "backup\n"
    owner.run("submit", "--job=roots", status=77)
    assert [job["name"] for job in owner.json("jobs")] == ["theirs"]

    other.run("wait", other.submit("true", "--name=roots"))
    other.submit("true", "--name=roots", "--delay=1h")
    assert [(job["name"], job["configured"]) for job in other.json("jobs")] == [("roots", False)]
    assert daemon.json("jobs")[0]["last_success_at"] is None
    assert daemon.run("submit", "--job=roots", "--wait").stdout == "root\n"
