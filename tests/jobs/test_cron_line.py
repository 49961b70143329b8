import pytest

from spoold.errors import Refusal
from spoold.jobs.cron_line import default_name, program_of, settings


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("/srv/app/backup.sh --full >/dev/null 2>&1", "backup.sh"),
        ("cd /srv/app && ./manage.py clearsessions", "manage.py"),
        ("PGPASSWORD='a b/c' nice -n 19 pg_dump shop | gzip", "pg_dump"),
        ("/usr/bin/flock -w 5 /run/x.lock ionice -c3 timeout 2h /srv/backup.sh", "backup.sh"),
        ("env A=secret venv/bin/python3 manage.py x", "manage.py"),
        ("timeout -s secret 5 run", "timeout"),
        ("nice -n 5  env -u secret run", "env"),
        ("sh -c secret", "sh"),
        ("'/srv/app/backup.sh'&>/dev/null", "backup.sh"),
        ("${HOME}/bin/tidy", "tidy"),
        ("sudo -u pg dump", "sudo"),
        ("$TOOL secret", "sh"),
        ("KEY=a/secret; run", "sh"),
        ("KEY=$(echo a secret b) run", "sh"),
        ('KEY="$(echo "a secret b")" run', "sh"),
        ("'unclosed secret", "unclosed"),
    ],
)
def test_a_line_is_named_after_its_program_and_never_an_argument(line, name):
    assert program_of(line) == name


def test_the_variables_that_a_line_names_are_part_of_its_name_and_no_others():
    shop, blog, again = (
        default_name("dump ${DB}", b"", {"DB": db, "XDG_SESSION_ID": session})
        for db, session in [("shop", "1"), ("blog", "1"), ("shop", "2")]
    )
    assert again == shop != blog


@pytest.mark.parametrize(
    ("line", "is_read"),
    [
        ("run # Bob's backup # spoold: name=a", True),
        ("echo \\' \"it's\" ${#x} a#b;# spoold: name=a", True),
        ("echo ' # spoold: name=a'", False),
        ('echo "\\" # spoold: name=a"', False),
        ("echo it's", False),
    ],
)
def test_a_comment_is_found_as_the_shell_finds_it(line, is_read):
    assert settings(line) == ([("name", "a")] if is_read else [])


def test_a_comment_after_quotes_that_cannot_be_paired_is_not_passed_over_in_silence():
    with pytest.raises(Refusal, match="within quotes"):
        settings("""echo "$(echo "it's")" # spoold: timeout=1h""")
