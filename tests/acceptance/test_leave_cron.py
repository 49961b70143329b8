"""A crontab under real cron, beside its import under spoold, and then the how-to on leaving."""

import email
import email.policy
import json
import time

import pytest

from tests.rigs import manual
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig, pytest.mark.slow]

# `/srv/report NAME` keeps all that it was given, in a directory for cron or for spoold.
REPORT = """#!/bin/sh
exec >/tmp/$$
printf '[%s]' "$@"; id; pwd; umask; nice; env | grep -Ev '^(SPOOLD_|USER=)' | sort; cat
mv /tmp/$$ "/srv/${SPOOLD_TASK_ID:+not-}cron/$1"
"""
SENDMAIL = "#!/bin/sh\ncat >/tmp/mail.$$ && mv /tmp/mail.$$ /srv/mail/$$\n"
# No imported job may take any of these.
CONFIG = """
timeout = "100ms"
retries = 2
delay = "1h"
nice = 7
umask = "077"
cwd = "/usr"
env = { FROM_THE_QUEUE = "1" }
shell = "/bin/bash -eu"
mail_to = "ops"
"""
CRONTAB = r"""
# m h dom mon dow user command
* * * * * root /srv/report plain
*/1	*	* * *	ann	/srv/report tabs "$0"
  0-59 0-23 1-31 jan-dec sun-sat bob /srv/report ranges 'a  b' "c'd" é # a comment
* * * * Mon,tue,wed,thu,fri,SAT,7 ann cd /etc && A=b /srv/report days ~
* * 1-31 * OTHER_DAY ann /srv/report either-day
* * */1 * OTHER_DAY ann /srv/report never-both-days
* * * * OTHER_DAY ann /srv/report never-other-day
* * * * * ann /srv/report percent $(date -ud @0 +\%Y) 'a\\b' 'c\d'
* * * * * ann /srv/report stdin%first 100\% "a\\b"%%last
* * * * * bob /srv/report stdin-ends%line%
* * * * * ann false | true && /srv/report no-pipefail
* * * * * ann false; sleep 0.5; /srv/report no-timeout $UNSET
* * * * * nobody cd /; env -u OLDPWD /srv/report no-home
* * * * * root test -x /usr/sbin/anacron || { cd / && run-parts --report /srv/parts; }
* * * * * ann echo said by ann
* * * * * bob echo said twice
* * * * * bob echo said twice
* * * * * bob echo said before failing >&2; exit 3
@reboot ann /srv/report boot
GREETING = "  two words"
'QUOTED'='say "$HOME"'
PLAIN=a b # no comment
PATH=/srv:/usr/bin:/bin
LOGNAME=somebody
* * * * * ann report variables
SHELL=/bin/bash
HOME=/var/tmp
LANG=C.UTF-8
* * * * * bob [[ -n $BASH ]] && report bash {1..3} ~
MAILTO=ann,bob
* * * * * root echo said to two
MAILTO=""
* * * * * root echo said to nobody; report silent; exit 4
"""
MAILS = [
    ("ann", "said by ann"),
    ("ann", "said to two"),
    ("bob", "said before failing"),
    ("bob", "said to two"),
    ("bob", "said twice"),
    ("bob", "said twice"),
    ("root", "said by a part"),
]


def reports(box, directory):
    return {path.name: path.read_text() for path in box.path(f"/srv/{directory}").iterdir()}


def mails(box, sender):
    """Return each recipient of a sender's mails, with the line that the run printed."""
    found = []
    for path in box.path("/srv/mail").iterdir():
        mail = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        if mail["Subject"].startswith(sender):
            lines = mail.get_content().splitlines()
            said = next((line for line in lines if line.startswith("said")), "an alert")
            found += [(address.username, said) for address in mail["To"].addresses]
    return sorted(found)


def run_both_for_one_minute(box):
    other_day = time.strftime("%a", time.gmtime(time.time() + 3 * 86400))
    box.run("cat >/srv/crontab", input=CRONTAB.replace("OTHER_DAY", other_day))
    box.run("spoold import-crontab /srv/crontab >/srv/jobs.toml")
    until(lambda: time.time() % 60 < 50)  # so that both begin with the same minute
    box.run("""
        cp /srv/crontab /etc/cron.d/varied; rm /run/crond.reboot; systemctl restart cron
        cp /srv/jobs.toml /etc/spoold.toml.d/; systemctl reload spoold
    """)
    time.sleep(60 - time.time() % 60)
    box.until("[ -e /srv/cron/plain -a -e /srv/not-cron/plain ] && [ $(pgrep -cx cron) = 1 ]")
    box.run("rm /etc/cron.d/varied; spoold wait", status=None)
    until(lambda: len(mails(box, "spoold")) > len(MAILS))
    box.run("rm /etc/spoold.toml.d/jobs.toml; systemctl reload spoold")


def test_an_import_does_what_cron_does_and_the_how_to_moves_a_host_over(make_box, bundle):
    box = make_box()
    box.run("""
        useradd -m -G adm ann; useradd -m -s /bin/bash bob; mkdir /etc/spoold.toml.d /srv/parts
        mkdir -m 777 /srv/cron /srv/not-cron /srv/mail; echo SITE=here >>/etc/environment
    """)
    part = "#!/bin/sh\necho said by a part\n"
    programs = {"/srv/report": REPORT, "/usr/sbin/sendmail": SENDMAIL, "/srv/parts/a": part}
    for path, text in programs.items():
        box.run(f"cat >{path}; chmod 755 {path}", input=text)
    box.install(bundle).run("cat >/etc/spoold.toml", input=CONFIG)
    box.run("spoold pause")  # so that no slot is to be had

    run_both_for_one_minute(box)
    by_cron = reports(box, "cron")
    at_boot = by_cron.pop("boot")
    assert len(by_cron) == 14 and not any(name.startswith("never") for name in by_cron)
    assert reports(box, "not-cron") == by_cron
    assert mails(box, "Cron") == MAILS
    assert mails(box, "spoold") == sorted([*MAILS, ("ops", "an alert")])  # of the exit 3
    tasks = json.loads(box.run("spoold list --json"))
    assert [task["attempts"] for task in tasks] == [1] * 20

    box.run("rm /srv/cron/*; crontab -u ann -", input="@reboot /srv/report boot\n")
    script = "".join(manual.blocks("docs/how-to/leave-cron.md", "sh"))
    said = box.run(f'sudo() {{ "$@"; }}; {script}')
    assert "spoold: " not in said and "cron.daily-" in said
    assert len(json.loads(box.run("spoold jobs --json"))) == 4 + 2 + 1  # with e2scrub_all's
    box.reboot()
    until(box.path("/srv/not-cron/boot").exists)
    assert reports(box, "not-cron")["boot"] == at_boot and not reports(box, "cron")
    assert "report-" in box.run("su ann -c 'spoold jobs'")
