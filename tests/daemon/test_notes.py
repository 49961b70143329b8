"""What `spoold check` warns of, and what it must not."""

import subprocess

import pytest

from spoold.alerts import audience
from spoold.config import paths, reader
from spoold.daemon import notes
from spoold.jobs.programs import needed_by


def noted(config):
    parsed = reader.of_texts(paths.SYSTEM, {"spoold.toml": config}, None)
    found = notes.notes(paths.SYSTEM, parsed)
    of_this_host = "nobody would hear", 'failures of queue "default"'  # its sendmail, and our user
    return [note for note in found if not note.startswith(of_this_host)]


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("A='b c' dump -x 'a;b' 2>&1 | gzip >/b/c && /bin/up", "dump gzip /bin/up"),
        ("# first\nset -e; umask 077\n'/opt/a b' # c; d", "/opt/a b"),
        ("nice -n 5 flock -n /run/l /v/python3 /a.py", "nice flock /v/python3 /a.py"),
        ("cd /srv && php artisan", "/srv php /srv/artisan"),
        ("cd /srv && exec ./run", "/srv /srv/run"),
        ("cd $D && ./run", ""),
        ("python3 -m a; bash -c b", "python3 bash"),
        ("a || b", "a"),
        ("a $(b; c); d", "a"),
        ("cat <<END\nwords\nEND", "cat"),
        ("mount /mnt && /mnt/run; which a && a", "mount which"),
        ("cd /src && make && ./built", "/src make"),
        ("test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }", ""),
        ("[ -x /a ] && /a", ""),
        ("command -v debian-sa1 > /dev/null && debian-sa1 1 1", ""),
        ("if a; then b; fi", ""),
        (". /etc/profile; a", ""),
        ("PATH=/opt a", ""),
        ("f() { a; }; f", ""),
        ("$HOME/a", ""),
        ("~/a", ""),
        ("'open", ""),
    ],
)
def test_only_what_a_command_plainly_needs_is_looked_for(command, names):
    assert " ".join(each.name for each in needed_by(command, None)) == names


def test_no_builtin_of_bash_is_taken_for_a_program():
    builtins = subprocess.check_output(["bash", "-c", "compgen -b"], text=True).split()
    assert "cd" in builtins
    assert [name for name in builtins if [*needed_by(name, None)]] == []


def test_a_missing_program_is_named_wherever_it_stands(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "tool").touch(0o755)
    assert noted(f"""
        on_failure = "no-pager"
        queues.up = {{handler = '/no/handler "$1"'}}
        [jobs]
        a = {{command = "sh /no/a.sh", on_success = "/no/hook"}}
        b = {{command = "./plain", cwd = "{tmp_path}"}}
        c = {{command = "print(1)", shell = "/no/python"}}
        d = {{command = "tool"}}
        e = {{command = "true", cwd = "/no/home"}}
        on-its-path = {{command = "tool", env = {{PATH = "{tmp_path}"}}}}
        interpreted = {{command = "sh {tmp_path}/plain"}}
        batch = {{command = "{tmp_path}"}}
        elsewhere = {{command = "tool", systemd = ["RootDirectory=/srv"]}}
        login = {{command = "tool", shell = "bash -l"}}
    """) == [
        'the handler of queue "up" will fail, since /no/handler does not exist.',
        'job "a" will fail, since /no/a.sh does not exist.',
        f'job "b" will fail, since {tmp_path}/plain is not executable.',
        'job "c" will fail, since /no/python does not exist.',
        'job "d" will fail, since tool is not on its PATH.',
        'job "e" will fail, since /no/home does not exist.',
        'on_failure of queue "default" will fail, since no-pager is not on its PATH.',
        'on_success of job "a" will fail, since /no/hook does not exist.',
    ]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("schedule = '* 6-23 * * *', expect = '90s'", None),
        ("schedule = '0 3 * * 1-5', expect = '26h'", None),
        ("schedule = '@daily', expect = '24h'", "will be overdue before a run can end"),
        ("schedule = '@daily', expect = '1h', delay = '2h'", "will be overdue"),
        ("schedule = '@reboot', expect = '1h'", "only after a boot"),
        ("schedule = '@weekly', expect = '26h'", "counts from each due time"),
        ("owner = 'games'", "and not as its owner, games"),
        ("owner = 'games', user = 'games', mail_to = 'ops'", None),
        ("user = 'games'", "mailed to the system account games"),
        ("user = 'games', env = 'MAILTO=ops'", None),
    ],
)
def test_a_job_is_noted_if_its_keys_do_not_fit_together(keys, said):
    found = noted(f"jobs.j = {{command = 'true', {keys}}}")
    assert [said in note for note in found] == [True] if said else found == []


def test_a_job_whose_command_is_in_two_files_is_noted_since_only_one_runs():
    job = "jobs.j.command = 'true'"
    config = reader.of_texts(paths.SYSTEM, {"a": job, "b": "jobs.j.nice = 1", "c": job}, None)
    found = [note for note in notes.notes(paths.SYSTEM, config) if "one job" in note]
    assert [note.split(".")[0] for note in found] == ['job "j" has a "command" in a and in c']


def test_an_upload_queue_that_mails_a_system_account_is_noted():
    queue = "[queues.up]\nuser = 'games'\nhandler = 'cat \"$1\"'\n"
    [note] = noted(queue)
    assert 'failures of queue "up" are mailed to the system account games' in note
    assert noted(f"{queue}mail_to = 'ops'") == noted(f"{queue}on_failure = 'cat'") == []


def test_mail_without_sendmail_is_noted_though_a_hook_hears_of_failures(monkeypatch):
    monkeypatch.setattr(audience, "sendmail", lambda: None)
    [note] = noted("on_failure = 'cat'\njobs.j = {command = 'true', mail_output = true}")
    assert "sendmail is not installed" in note
