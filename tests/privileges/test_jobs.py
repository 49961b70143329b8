"""Who may see a job, run it, and pass for one of its runs."""

import shutil

import pytest

from tests.rigs import users
from tests.rigs.waiting import until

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


@pytest.fixture
def with_user(daemon):
    """Jobs that run as `games`, in the queue of `backup`, whose group has `mail` in it."""
    for name, owner in {"games": "games", "backups": "backup"}.items():
        (batch := daemon.scratch / f"{name}.tasks").write_text("id -un; false\n")
        batch.chmod(0o600)
        shutil.chown(batch, owner)
    return daemon.start(
        f"""
        settle = 0.01
        [queues.shared]
        user = "backup"
        group = "droppers"
        on_failure = "{daemon.mark("queue-hook:$(id -un):$(grep -c hunter2)")}"
        [jobs]
        plain = {{queue = "shared", user = "games", command = "id -un; echo hunter2 >&2; false"}}
        batch = {{queue = "shared", user = "games", command = "{daemon.scratch}/games.tasks"}}
        others = {{queue = "shared", user = "games", command = "{daemon.scratch}/backups.tasks"}}
        [jobs.hooked]
        queue = "shared"
        user = "games"
        command = "true"
        on_success = "{daemon.mark("job-hook:$(id -un)")}"
        """,
        wrapper=users.with_groups(daemon),
    )


@pytest.mark.slow
def test_a_jobs_user_gives_its_queues_user_and_group_no_right(with_user, user):
    daemon, games = with_user, user("games")
    assert games.run("submit", "--job=plain", "--wait", status=1).stdout == "games\n"
    assert "games" in daemon.run("submit", "--job=batch", "--wait", status=1).stdout
    assert "add options" in games.run("submit", "--job=plain", "--weight=0", status=77).stderr
    run, batch, member = "1", "2", "3"
    for other in user("backup"), user("mail"):
        for flags in ["--job=batch"], ["--job=plain", "--env=BASH_ENV=/tmp/x", "--cwd=/tmp"]:
            assert "only root or games may" in other.run("submit", *flags, status=77).stderr
        for command, task in [("retry", run), ("retry", batch), ("retry", member), ("log", run)]:
            assert "another user's" in other.run(command, task, status=None).stderr
        assert other.json("jobs") == []
        # A task of the job's name is not its run, and so sets off none of its hooks.
        same_name = other.run(
            "submit", "--queue=shared", "--name=hooked", "--wait", "--", "id", "-un"
        )
        assert same_name.stdout == "backup\n"
    assert [daemon.show(task)["state"] for task in (run, batch)] == ["failed"] * 2
    assert "games cannot read" in daemon.run("submit", "--job=others", status=None).stderr

    games.run("retry", run)
    games.run("submit", "--job=hooked", "--wait")
    until(lambda: len(daemon.trace()) >= 4)
    assert sorted(daemon.trace()) == ["job-hook:games", *["queue-hook:backup:0"] * 3]


def test_a_member_cannot_retry_their_run_once_its_job_has_a_user(daemon, user):
    config = """
        queues.shared = {user = "backup", group = "droppers"}
        [jobs.dump]
        queue = "shared"
        command = "false"
    """
    daemon.start(config, wrapper=users.with_groups(daemon))
    member = user("mail")
    member.run("submit", "--job=dump", "--wait", status=1)
    daemon.reload(config + 'user = "backup"')
    assert "only root or backup may" in member.run("retry", "1", status=77).stderr
    user("backup").run("retry", "1")


def test_a_job_whose_user_is_missing_never_runs_as_another(daemon):
    daemon.start('jobs.dump = {user = "no-such-user", command = "id"}')
    assert 'its user "no-such-user" is not' in daemon.run("submit", "--job=dump", status=78).stderr
    assert daemon.tasks() == []


def test_check_says_that_only_roots_daemon_can_run_a_job_as_another_user(daemon, user):
    daemon.configure('jobs.dump = {user = "backup", command = "id"}')
    for path in daemon.root, daemon.root / "spoold.toml":
        shutil.chown(path, "games")
    said = user("games").run("check", status=78).stderr
    assert 'job "dump" runs as backup, so the daemon must be root' in said
