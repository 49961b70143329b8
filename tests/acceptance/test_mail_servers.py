"""Mail through real postfix, and through real msmtp, which hands it to that postfix."""

import json

import pytest

from tests.rigs.sendmail import require_valid
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]

# postfix is told to mend no header, so what arrives is what spoold wrote.
POSTFIX = """
useradd -m ann; useradd -m bob; useradd -m cy; useradd -m -G spoold di; useradd -m ops
echo box.test > /etc/mailname
echo '/cheap pills/ REJECT' > /etc/postfix/banned
postconf myhostname=box.test mydestination=box.test myorigin=box.test home_mailbox=Maildir/ \\
    inet_interfaces=127.0.0.1 inet_protocols=ipv4 local_header_rewrite_clients= \\
    body_checks=regexp:/etc/postfix/banned alias_maps=inline:{root=ops} \\
    'smtpd_recipient_restrictions=check_recipient_access inline:{gone@box.test=REJECT}'
systemctl restart postfix@-
"""
MSMTP = r"""
printf '%s\n' 'account default' 'host 127.0.0.1' 'from root@box.test' 'domain box.test' \
    'set_from_header off' 'set_date_header off' 'set_msgid_header off' > /etc/msmtprc
ln -s /usr/bin/msmtp /usr/local/sbin/sendmail
systemctl restart spoold
"""
CRONTAB = """
SHELL=/usr/bin/spoold-cron
@reboot exit 3
MAILTO=""
@reboot exit 4
"""
HOSTILE = r"""
printf 'é%.0s' {1..700} > /root/noise; printf '\n.\nFrom me\n\0\r\33[2J\377\nend\n' >> /root/noise
name=$'übel\nBcc: cy =?utf-8?q?=0ABcc:_cy?= '$(printf 'x%.0s' {1..300})
spoold submit --name="$name" -- sh -c 'cat /root/noise; exit 3'
"""


def take_mails(box, user, number):
    directory = box.path(f"/home/{user}/Maildir/new")
    until(lambda: len([*directory.glob("*")]) >= number)
    mails = [require_valid(path.read_bytes()) for path in sorted(directory.iterdir())]
    box.run(f"rm /home/{user}/Maildir/new/*")
    assert len(mails) == number
    return mails


def test_mail_is_valid_through_postfix_and_msmtp_and_a_refusal_holds_up_no_other(make_box, bundle):
    def check_hostile_mail(user):
        box.run(f"export MAILTO={user}@box.test; {HOSTILE}")
        (mail,) = take_mails(box, user, 1)
        assert mail["From"].addresses[0].addr_spec == "root@box.test"
        assert r"(übel\nBcc: cy" in mail["Subject"] and "Bcc" not in mail
        lines = [line.strip() for line in mail.get_content().splitlines()]
        assert {"é" * 700, ".", "From me", r"\x00", r"\x1b[2J\xff", "end"} <= {*lines}
        return mail

    box = make_box(packages=("postfix", "msmtp")).install(bundle)
    box.run(POSTFIX)
    assert "from userid 0" in check_hostile_mail("ann")["Received"]
    box.run("crontab -u di -; rm -f /run/crond.reboot; systemctl restart cron", input=CRONTAB)
    box.until("[ $(spoold list --state failed | grep -c exit@) = 2 ]")
    (mail,) = take_mails(box, "di", 1)
    assert "status 3" in mail.get_content() and "status 4" not in mail.get_content()

    box.run(MSMTP)
    assert "SMTP" in check_hostile_mail("bob")["Received"]

    box.run("MAILTO=cy@box.test spoold submit --name=spam -- sh -c 'echo cheap pills; false'")
    box.until("spoold status | grep 'a refused mail to cy'")
    box.run("MAILTO=cy@box.test spoold submit --name=next -- false")
    mailbox = box.path("/home/cy/Maildir/new")
    for name in (b"(spam) failed", b"(next) failed"):
        until(lambda name=name: any(name in path.read_bytes() for path in mailbox.glob("*")))
    (trouble,) = json.loads(box.run("spoold status --json", status=None))["troubles"]
    assert "exit status 69" in trouble and "550 5.7.1" in trouble

    box.run("MAILTO=gone@box.test spoold submit -- false")
    assert "554 5.7.1" in take_mails(box, "ops", 1)[0].get_content()
    assert not any(box.path("/home/di/Maildir/new").iterdir())
