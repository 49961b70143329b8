"""Mail, crontabs and schedules, with real systemd, cron, exim and PostgreSQL."""

import json
import mailbox
import time
from contextlib import closing

import pytest

from tests.rigs import manual
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]

CRONTAB = r"""
@reboot echo out; echo err >&2; echo "$LOGNAME $PWD $SHELL $PATH $(umask)"; no-such-program
@reboot cd /tmp && date -ud @0 +\%Y >> ~/results && pwd
@reboot tr a-z A-Z%first%second
@reboot flock -n ~/lock -c 'echo "locked by $0"; flock -n ~/lock echo never'
@reboot echo quiet >> ~/results; exit 1
MAILTO=bob
@reboot echo for bob # spoold: name=greeting timeout=1h
"""


@pytest.fixture
def box(make_box, bundle):
    box = make_box(packages=("exim4-daemon-light", "postgresql")).install(bundle)
    box.run("useradd -m -G spoold alice; useradd -m bob")
    return box


def take_mails(box, user, number):
    """Wait for so many mails in a user's mailbox, and empty it. Debian gives root's to `mail`."""
    path = box.path(f"/var/mail/{'mail' if user == 'root' else user}")

    def read():
        with closing(mailbox.mbox(path)) as mails:
            return list(mails)

    until(lambda: path.exists() and len(read()) >= number)
    box.until("[ $(exim4 -bpc) = 0 ]")
    mails = read()
    path.unlink()
    assert len(mails) == number, [mail.as_string() for mail in mails]
    return mails


def follow(box, blocks):
    return box.run('sudo() { "$@"; }; cd; ' + "".join(blocks))


def test_with_the_default_config_each_failure_is_mailed_to_whoever_cron_would_tell(box):
    assert "nobody would hear" not in box.run("spoold check")
    box.run("echo 'echo disk on fire >&2; exit 3' > /root/a.sh; cp /root/a.sh /var/spool/spoold/")
    submit = "spoold submit -- sh -c 'exit 4'"
    box.run(f'su - alice -c "MAILTO= {submit}; {submit}; MAILTO=bob {submit}"')
    (mail,) = take_mails(box, "root", 1)
    assert "(a.sh) failed" in mail["Subject"] and "disk on fire" in mail.get_payload()
    for user in ("alice", "bob"):
        assert take_mails(box, user, 1)[0].get_payload().count("sh -c 'exit 4'") == 1
    assert json.loads(box.run("spoold status --json"))["troubles"] == []

    page = "docs/how-to/failure-alerts.md"
    box.run("cat > /etc/spoold.toml", input=manual.blocks(page, "toml")[0])
    box.run("systemctl restart spoold")  # which ends the minute between two mails
    follow(box, manual.blocks(page, "sh"))
    assert "no route to host" in take_mails(box, "root", 1)[0].get_payload()


def test_a_crontab_gives_the_same_mail_and_results_with_spoold_and_while_it_is_stopped(box):
    def outcome(crontab):
        box.run("rm -f ~alice/results /run/crond.reboot; crontab -u alice -", input=crontab)
        box.run("systemctl restart cron")
        box.until("[ $(cat ~alice/results | wc -l) = 2 ] && [ $(pgrep -cx cron) = 1 ]")
        return sorted(box.run("cat ~alice/results").split())

    def mails(to_alice, to_bob):
        found = take_mails(box, "alice", to_alice) + take_mails(box, "bob", to_bob)
        return sorted((mail["To"], mail["Subject"], mail.get_payload()) for mail in found)

    results, plain = outcome(CRONTAB), mails(4, 1)
    assert results == ["1970", "quiet"] and any("FIRST\nSECOND" in body for *_, body in plain)

    shell, *_ = manual.blocks("docs/how-to/take-over-a-crontab.md", "cron")
    assert (outcome(shell + CRONTAB), mails(4, 1)) == (results, plain)
    tasks = json.loads(box.run("spoold list --json"))
    assert sorted(task["exit_code"] for task in tasks) == [0, 0, 0, 1, 1, 127]
    assert "greeting" in [task["name"] for task in tasks]

    box.run("systemctl stop spoold")
    assert outcome(shell + CRONTAB) == results
    stopped = [(to, subject, *body.split("\n", 1)) for to, subject, body in mails(5, 1)]
    assert all("running the line itself" in note for _, _, note, _ in stopped)
    assert [(to, subject, body) for to, subject, _, body in stopped if body] == plain


def test_the_how_to_takes_over_the_systems_crontabs_and_their_reboot_lines(make_box, bundle):
    box = make_box().install(bundle)
    box.run("""
        echo '@reboot root echo "$0" >/srv/plain' >>/etc/crontab
        echo SHELL=/bin/bash >/etc/cron.d/b
        echo '@reboot root false &>/dev/null && rm /srv/old' >>/etc/cron.d/b
        touch /srv/old
        sed -i '1i SHELL=/usr/bin/spoold-cron' /etc/crontab
    """)
    assert box.run("spoold check").count("has undone the takeover") == 5

    (recipe,) = manual.blocks("docs/how-to/take-over-a-crontab.md", "sh")
    said = follow(box, [recipe, recipe.replace("/etc/crontab", "/etc/cron.d/b")])
    assert "/etc/cron" not in said
    box.reboot()
    box.until("spoold show 'false@*' | grep -q failed && [ -s /srv/plain ]")
    box.run("spoold wait 'echo@*'")
    assert box.run("cat /srv/plain; ls /srv/old") == "/bin/sh\n/srv/old\n"
    assert "spoold.service" in box.run("systemctl show -p After cron")


def test_the_how_to_for_nightly_dumps_goes_from_the_schedule_to_the_mail_to_the_retry(box):
    def sql(command):
        box.run("su - postgres -c 'psql -q -v ON_ERROR_STOP=1'", input=command)

    names = ["shop", "blog", "wiki", "mail", "stats"]
    box.until("su - postgres -c pg_isready")
    sql("".join(f"CREATE DATABASE {name};" for name in names))
    sql("\\c wiki\nCREATE TABLE pages AS SELECT 'hello';")
    sql("ALTER DATABASE wiki ALLOW_CONNECTIONS false")
    *set_up, mend = manual.blocks("docs/how-to/nightly-dumps.md", "sh")
    assert "job dumps: next at" in follow(box, set_up)

    # Move the daemon to a time zone in which it is a moment before half past two.
    east = (2 * 3600 + 30 * 60 - 2 - int(time.time())) % 86400
    zone = f"XXX-{time.strftime('%H:%M:%S', time.gmtime(east))}"
    box.run(f"systemctl set-environment TZ={zone}; systemctl restart spoold")
    (mail,) = take_mails(box, "root", 1)
    assert "batch 1 (dumps) failed" in mail["Subject"]
    assert "Command: dump-db wiki" in mail.get_payload()
    assert "not currently accepting connections" in mail.get_payload()

    sql("ALTER DATABASE wiki ALLOW_CONNECTIONS true")
    assert "succeeded" in follow(box, [mend])
    dumps = [json.loads(box.run(f"spoold show --json {number}")) for number in range(2, 7)]
    assert [dump["attempts"] for dump in dumps] == [1, 1, 2, 1, 1]
    assert {dump["history"][0]["slot"] for dump in dumps} == {1, 2, 3}
    assert box.run("ls /var/backups/postgres").split() == sorted(f"{n}.dump" for n in names)
    assert "hello" in box.run("pg_restore -f - /var/backups/postgres/wiki.dump")
