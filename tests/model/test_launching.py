"""A failure early in a pipeline fails a job's run and a handler, as it does a line of a batch."""

import pytest


@pytest.mark.parametrize("shell", ["", "shell = '/bin/sh'"])
def test_a_job_fails_with_its_pipeline_and_still_cleans_up(daemon, shell):
    daemon.start(f"{shell}\njobs.j.command = 'false; echo cleaned; (exit 3) | cat'")
    assert daemon.run("submit", "--job=j", "--wait", status=3).stdout == "cleaned\n"


def test_an_upload_is_kept_if_its_handler_fails_early_in_a_pipeline(daemon):
    daemon.start("""handler = 'zcat "$1" | sort'\ndone = 'delete'\nsettle = '20ms'""")
    (daemon.spool / "upload.gz").write_text("not gzip")
    daemon.wait(status=1)
    assert (daemon.spool / ".failed/upload.gz").read_text() == "not gzip"


def test_a_hook_has_no_pipefail(daemon):
    daemon.start(f"on_failure = '''false | cat && {daemon.mark('went-on')}'''")
    daemon.submit("false")
    daemon.until_marked("went-on")
