"""`spoold import-crontab`. tests/acceptance/test_leave_cron.py compares its jobs with real cron."""

import re
import subprocess
import sys
import tomllib

import pytest

from spoold.jobs import crontab
from spoold.jobs.importer import Importer


def imported(text, user="root"):
    """Return a crontab's jobs by name, and whether the remark on each line is an error."""
    lines = crontab.read(text.encode(errors="surrogateescape"), has_users=not user)
    importer = Importer([*lines], user)
    jobs = tomllib.loads(importer.toml()).get("jobs", {})
    return jobs, {remark.number: remark.is_error for remark in importer.remarks}


def run(content, *flags):
    argv = [sys.executable, "-m", "spoold", "import-crontab", *flags, "-"]
    return subprocess.run(argv, input=content, capture_output=True)


def test_the_command_keeps_comments_and_names_what_it_leaves_out_however_the_file_was_saved():
    text = "# Nightly\tdump\n@daily dump%x\n0/1 * * * * poll\n"
    plain = run(text.encode(), "--as", "root")
    assert plain.returncode == 1
    assert re.fullmatch(rb'spoold: <stdin>:3: not imported: .*"0/1".*\n', plain.stderr)
    assert re.match(rb"# Nightly +dump\n\[jobs.dump-\w{8}]\n", plain.stdout)
    assert (
        run(text.replace("\n", "\r\n").encode("utf-8-sig"), "--as", "root").stdout == plain.stdout
    )
    assert b"Import it in parts" in run(b"@daily root a\n" * 10_001).stderr
    assert b"Save it as UTF-8" in run(text.encode("utf-16")).stderr


def test_a_job_may_overlap_is_never_late_and_tells_nobody_if_mailto_is_empty():
    jobs, remarks = imported('MAILTO=""\n@hourly poll\n')
    (job,) = jobs.values()
    assert (job["unique"], job["catch_up"]) == (False, "1m") and not remarks
    assert (job["mail_output"], job["mail_to"], job["on_failure"]) == (False, "", "")


@pytest.mark.parametrize(
    "line",
    [
        "0/1 * * * * root a",
        "* * * * 4#2 root a",
        "0 0 L * * root a",
        "0 0 * * monday root a",
        "0 0 * * fri-mon root a",
        "61 * * * * root a",
        "3~9 * * * * root a",
        "@often root a",
        "@daily /srv/backup.sh --full",
        "@daily root %only input",
        "@daily root caf\udce9",
        'A="open',
        "a.b=c",
        "MAILFROM=cron@example.org",
    ],
)
def test_a_line_that_cannot_be_carried_over_is_an_error_and_the_others_are_imported(line):
    jobs, remarks = imported(f"{line}\n@daily root kept\n", user=None)
    assert [job["command"] for job in jobs.values()] == ["kept"] and remarks == {1: True}


@pytest.mark.parametrize(
    "setting", ["CRON_TZ=Mars/Base", "RANDOM_DELAY=soon", "MAILTO=|prog", "SHELL=bash", "A=\udce9"]
)
def test_a_line_is_not_imported_without_a_setting_that_it_needs(setting):
    jobs, remarks = imported(f"{setting}\n@daily a\n")
    assert not jobs and remarks[2] is True


def test_cronies_additions_are_carried_over_and_a_note_names_each_that_changes():
    text = "CRON_TZ=Asia/Tokyo\nRANDOM_DELAY=45\n-10 3 * * * -n dump\nCRON_TZ=\n-@daily b\n"
    jobs, remarks = imported(text)
    dump, other = jobs.values()
    assert (dump["command"], dump["timezone"], dump["jitter"]) == ("dump", "Asia/Tokyo", "45m")
    assert (dump["mail_to"], dump["mail_output"]) == ("root", False)
    assert dump["schedule"] == "10 3 * * *"
    assert other["schedule"] == "@daily" and "timezone" not in other
    assert remarks == dict.fromkeys((1, 2, 3, 5), False)


def test_a_line_that_spoold_cron_ran_keeps_its_shell_name_queue_and_options():
    line = "@daily dump # spoold: name=db timeout=2h lock=a lock=b env=A=1\n"
    take_over = "SHELL=/usr/bin/spoold-cron\nSPOOLD_SHELL=/bin/bash\n"
    jobs, remarks = imported(f"{line}{take_over}{line}{line}SPOOLD_QUEUE=slow\n@daily b\n")
    plain, named, queued = jobs.values()
    assert plain["timeout"] == 0 and remarks == {5: True, 7: False}
    assert jobs["db"] is named and (named["timeout"], named["lock"]) == ("2h", ["a", "b"])
    assert named["shell"] == "/bin/bash"
    assert named["env"] == {"SHELL": "/bin/bash", "PATH": "/usr/bin:/bin", "A": "1"}
    assert queued["queue"] == "slow" and not {"weight", "inherit"} & queued.keys()


def test_names_are_readable_hold_no_argument_and_differ_even_between_crontabs():
    text = """\
@daily PASSWORD=secret /srv/dump -psecret
@daily PASSWORD=secret /srv/dump -psecret
@daily [ -x /bin/php ] && test -e /a || { cd / && nice php /srv/tick.php secret; }
@daily test "a && secret " && b
@daily test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }
"""
    names = [*imported(text)[0]]
    assert [name[:-9] for name in names] == ["dump", "dump", "tick.php", "test", "cron.daily"]
    assert not {*names} & {*imported(text, "daemon")[0], *imported(f"{text}@daily more")[0]}
