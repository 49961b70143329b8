"""`retry` runs no text that its author has since replaced, unless it is asked to."""

import os

import pytest

from spoold import Client
from spoold.errors import Refusal

pytestmark = pytest.mark.slow


def failed(daemon, *arguments):
    task = int(daemon.run("submit", *arguments).stdout)
    daemon.wait(task, status=1)
    return task


def refusal(daemon, *tasks):
    said = daemon.run("retry", *tasks, status=1).stderr
    assert "Submit it again" in said and "retry --as-submitted" in said
    return said


def retried(daemon, task, *flags):
    """Return what the task printed when it failed once more."""
    daemon.run("retry", *flags, task)
    daemon.wait(task, status=1)
    return daemon.log(task)


def test_an_edited_script_is_refused_and_holds_up_no_other(daemon):
    daemon.start()
    for name in ("a.sh", "b.sh"):
        (daemon.scratch / name).write_text("echo old; false\n")
    edited, same = failed(daemon, "a.sh"), failed(daemon, "b.sh")
    (script := daemon.scratch / "a.sh").write_text("echo new; false\n")
    assert f"{script} no longer has the text of task 1" in refusal(daemon, edited, same)
    daemon.wait(same, status=1)
    assert [task["attempts"] for task in daemon.tasks()] == [1, 2]
    with pytest.raises(Refusal, match="--as-submitted"):
        Client(daemon.root).retry(edited)
    assert retried(daemon, edited, "--as-submitted") == "old\n"

    script.unlink()
    assert retried(daemon, edited) == "old\n"
    os.mkfifo(script)  # which nobody will ever write
    assert retried(daemon, edited) == "old\n"


def test_of_a_batch_only_the_lines_that_would_run_count(daemon):
    daemon.start()
    later = "".join(f"echo {number}\n" for number in range(600))  # more than one page of them
    (lines := daemon.scratch / "b.tasks").write_text(f"echo fine\necho old; false\nwait\n{later}")
    batch = failed(daemon, lines)
    lines.write_text(f"# moved\r\necho edited\r\necho old; false\r\nwait\n{later}")
    assert retried(daemon, batch) == "fine\nold\n"
    lines.write_text(f"echo old; false\nwait\n{later.replace('599', 'last')}")
    assert "(b.tasks:603)" in refusal(daemon, batch)
    lines.write_text(f"echo new; false\nwait\n{later}")
    assert "(b.tasks:2)" in refusal(daemon, "b.tasks:2")


def test_a_script_in_a_directory_is_compared_with_its_own_file(daemon):
    daemon.start()
    (stage := daemon.scratch / "night/1-dump").mkdir(parents=True)
    (stage / "db.sh").write_text("false\n")
    batch = failed(daemon, "night")
    retried(daemon, batch)
    (stage / "db.sh").write_text("true\n")
    assert str(stage / "db.sh") in refusal(daemon, batch)


def test_a_job_whose_command_was_edited_is_refused(daemon):
    daemon.start("jobs.j.command = 'echo old; false'")
    run, namesake = failed(daemon, "--job=j"), failed(daemon, "--name=j", "--", "sh", "-c", "false")
    assert retried(daemon, run) == "old\n"
    daemon.reload("jobs.j.command = 'echo new'")
    assert "spoold submit --job j" in refusal(daemon, run)
    assert retried(daemon, run, "--as-submitted") == "old\n"
    retried(daemon, namesake)


@pytest.mark.root
def test_in_a_queue_with_a_user_only_the_jobs_own_runs_go_stale(daemon):
    (lines := daemon.scratch / "b.tasks").write_text("false\n")
    daemon.start("user = 'nobody'\njobs.j.command = 'false'")
    run = failed(daemon, "--job=j")
    namesakes = [
        failed(daemon, "--name=j", *rest) for rest in (["--", "sh", "-c", "false"], [lines])
    ]
    daemon.reload("user = 'nobody'\njobs.j.command = 'true'")
    refusal(daemon, run)
    for namesake in namesakes:
        retried(daemon, namesake)
    lines.write_text("true\n")
    assert "b.tasks no longer has" in refusal(daemon, namesakes[1])


def test_a_retry_resumes_no_edited_script_line_or_job(daemon):
    daemon.start("jobs.c = {command = 'echo old', after = 'b.sh'}")
    (lines := daemon.scratch / "a.tasks").write_text("test -e fixed\nwait\necho old\n")
    (script := daemon.scratch / "b.sh").write_text("echo old\n")
    failed(daemon, lines)
    failed(daemon, "--after", "a.tasks", script)
    last = failed(daemon, "--job", "c")
    daemon.open("fixed")

    for file in lines, script:
        file.write_text((old := file.read_text()).replace("old", "new"))
        assert f"{file} no longer has" in refusal(daemon, "a.tasks:1")
        file.write_text(old)
    daemon.reload("jobs.c = {command = 'echo new', after = 'b.sh'}")
    other = failed(daemon, "--", "false")
    assert 'job "c" no longer has the command' in refusal(daemon, "a.tasks:1", other)
    daemon.wait(other, status=1)
    assert [task["attempts"] for task in daemon.tasks()] == [1, 0, 0, 0, 2]

    daemon.run("retry", "--as-submitted", "a.tasks:1")
    daemon.wait(last)
    assert daemon.log(last) == "old\n"


@pytest.mark.parametrize(
    "edit",
    [
        "stdin = 'new'",
        "shell = '/bin/sh'",
        pytest.param("user = 'nobody'", marks=pytest.mark.root),
    ],
)
def test_a_job_that_runs_its_command_in_another_way_is_refused(daemon, edit):
    daemon.start(config := "[jobs.a]\ncommand = 'false'\n")
    run = failed(daemon, "--job", "a")
    daemon.reload(config + edit)
    assert f"no longer has the {edit.split()[0]} of task 1" in refusal(daemon, run)
