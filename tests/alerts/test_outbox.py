"""A mail is valid whatever it holds, and one that is refused holds up no other."""

import email
import email.policy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.alerts import mime
from spoold.reporting import text
from spoold.store.alerts import Message
from tests.rigs.sendmail import Sendmail, require_valid
from tests.rigs.waiting import until

PIECES = [
    "=?utf-8?q?=0ABcc:_x?=",
    "\r\n",
    "Bcc: x",
    "备份",
    "é",
    " ",
    "\udcff",
    "x" * 300,
    "\u3000",
]
HEADERS = [
    "Content-Type",
    "Content-Transfer-Encoding",
    "MIME-Version",
    "From",
    "To",
    "Subject",
    "Date",
    "Message-ID",
    "Auto-Submitted",
]


@given(
    name=st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12).map("".join),
    user=st.sampled_from(["root", "josé", "DOMAIN\\first last", "a@b.org", "host$", "a.", "'"]),
)
def test_no_name_adds_a_header_or_changes_the_body(name, user):
    line = text.printable(f"task 1 ({name}) failed")
    raw = mime.as_mail(Message(line, f"{line}\n.\n"), user, user)
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    assert sorted(mail) == sorted(HEADERS)
    assert "task 1 (" in mail["Subject"] and not {"\r", "\n"} & set(mail["Subject"])
    assert mail.get_content() == f"{line}\n.\n"
    require_valid(raw)


@pytest.mark.slow
def test_a_refused_report_takes_no_other_of_its_digest_with_it_and_leaves_its_subject(daemon):
    sendmail = Sendmail(daemon)
    sendmail.broken.write_text("ops")
    sendmail.banned.write_text("cheap pills")
    daemon.start(f"mail_to = 'ops'\non_failure = '{daemon.mark('$SPOOLD_TASK_NAME')}'")
    for name, words in {"a": "no route", "b": "cheap pills", "c": "disk on fire"}.items():
        daemon.submit(f"echo {words}; false", f"--name={name}")
        daemon.until_marked(name)
    sendmail.broken.unlink()
    until(lambda: len(sendmail.subjects()) == 3)

    assert sendmail.subjects() == ["task 1 (a) failed", "task 3 (c) failed", "task 2 (b) failed"]
    bodies = "".join(mail.get_content() for mail in sendmail.mails())
    assert "no route" in bodies and "disk on fire" in bodies
    (trouble,) = daemon.json("status")["troubles"]
    assert "554 spam" in trouble
    assert "gave up a mail to ops: task 2 (b) failed" in daemon.journal()


def test_an_address_that_is_refused_altogether_is_reported_to_the_default_queues(daemon):
    sendmail = Sendmail(daemon)
    sendmail.banned.write_text("To: typo")
    daemon.start("mail_to = 'ops'\nqueues.q.mail_to = 'typo'").submit("false", "--queue=q")
    (mail,) = sendmail.until_mails(1)
    assert "a refused mail to typo" in mail["Subject"] and "554 spam" in mail.get_content()


@pytest.mark.slow
def test_mail_follows_a_mended_address_though_another_job_mails_its_output(daemon):
    sendmail = Sendmail(daemon)
    sendmail.broken.write_text("typo\n")
    job = "\njobs.other = {command = 'true', mail_output = true, mail_to = 'bob'}"
    daemon.start(f"mail_to = 'typo'{job}").submit("false")
    until(lambda: "mail to typo: sendmail failed" in daemon.journal())
    daemon.reload(f"mail_to = 'ops'{job}")
    assert sendmail.until_mails(1)[0]["Arguments"] == "-i ops"
