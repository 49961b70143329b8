import pytest

from spoold.jobs.cron_line import program_of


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
