"""Reading crontabs, and what `check` says of those that spoold-cron has taken over."""

import pytest

from spoold.jobs import crontab, takeover
from spoold.jobs.crontab import BadLine, Comment, CronEntry, Variable

OURS = "SHELL=/usr/bin/spoold-cron\n"
SAMPLE = """\
# m h dom mon dow user command
  MAILTO = "a b"
'EMPTY'=
*/5 1,2\t* *  mon-fri\troot\tA=b date +\\%F # kept%input

@reboot ann run
* * * *
"""


@pytest.mark.parametrize("text", [SAMPLE, "\ufeff" + SAMPLE.replace("\n", "\r\n").rstrip()])
def test_a_crontab_is_read_as_cron_reads_it_however_it_was_saved(text):
    assert [*crontab.read(text.encode(), has_users=True)] == [
        Comment(1, "# m h dom mon dow user command"),
        Variable(2, "MAILTO", "a b"),
        Variable(3, "EMPTY", ""),
        CronEntry(4, "*/5 1,2 * * mon-fri", "root", r"A=b date +\%F # kept%input"),
        CronEntry(6, "@reboot", "ann", "run"),
        BadLine(7),
    ]


def test_in_stdin_a_percent_sign_after_any_backslash_is_no_newline():
    [entry] = crontab.read(rb"@daily cat%a\%b%c\\%d\e", has_users=False)
    assert entry.stdin.splitlines() == ["a%b", r"c\%d\e"]


def notes(root, text, path="var/spool/cron/crontabs/ann"):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)
    return [note.removeprefix(f"{root}/") for note in takeover.notes({"backup.sh"}, root)]


def test_check_names_each_line_after_a_shell_that_undoes_the_takeover(tmp_path):
    line = "@daily root /bin/dump secret\n"
    text = f"{line}{OURS}{line}SHELL='/bin/bash'\n{line}{OURS}{line}"
    assert notes(tmp_path, text, "etc/cron.d/db.dpkg-old") == []
    (note,) = notes(tmp_path, text, "etc/cron.d/db")
    assert note.startswith("etc/cron.d/db:5 (dump) ") and "SPOOLD_SHELL=/bin/bash" in note


def test_check_names_a_line_that_the_job_of_its_program_does_not_cover(tmp_path):
    missed = "test -e /mnt/x && /srv/backup.sh"
    lines = [missed, "nice /srv/backup.sh", f"{missed} # spoold: name=other", "cat backup.sh.log"]
    (note,) = notes(tmp_path, OURS + "".join(f"@daily {line}\n" for line in lines))
    assert "ann:2 (test) " in note and note.endswith("# spoold: name=backup.sh")


@pytest.mark.parametrize("settings", [OURS.strip(), f"{OURS}SPOOLD_SHELL=/bin/bash"])
def test_check_says_that_cron_knows_no_comment_after_a_variable(tmp_path, settings):
    (note,) = notes(tmp_path, f"{settings} # for spoold\n@daily dump\n")
    assert "cannot run" in note


@pytest.mark.parametrize(
    "command",
    [
        "dump &>log && rm old",
        "cd /srv && source env && run",
        "[[ -e x ]] && run",
        "diff <(a) <(b)",
        'sleep "$((RANDOM \\% 60))"',
        "rm log.{1..3}",
        "sleep $((5 + RANDOM))",
        "sleep $[5]",
        'a | b; exit "${PIPESTATUS[0]}"',
        '[ "$(date +\\%d)" == 01 ] && run',
        "run >& /dev/null",
        "if true; then source env; fi",
        "days=(1 2)",
        "set -eo pipefail; a | b",
    ],
)
def test_check_names_a_line_that_needs_bash_and_lacks_it(tmp_path, command):
    line, dash = f"@daily {command}\n", "SPOOLD_SHELL=/bin/dash\n"
    (note,) = notes(tmp_path, f"{line}{OURS}{dash}{line}SPOOLD_SHELL=/bin/bash\n{line}")
    assert "ann:4 " in note and "needs bash" in note


@pytest.mark.parametrize(
    "command",
    [
        "run >log 2>&1 # not &>",
        "bash -c 'a &>log; echo $RANDOM'",
        "bash -o pipefail -c 'a | b'",
        "grep 'end$' log; find . -exec rm {} +; cp source target",
        "test -x a || { cd / && b; }",
        "mail ann%a &> b",
    ],
)
def test_check_leaves_a_line_alone_that_sh_can_run(tmp_path, command):
    assert notes(tmp_path, f"{OURS}SPOOLD_SHELL=/bin/dash\n@daily {command}\n") == []
