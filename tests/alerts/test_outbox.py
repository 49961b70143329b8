"""Whatever a name holds, it stays text in a mail."""

import email
import email.policy

from hypothesis import given
from hypothesis import strategies as st

from spoold.alerts import mime
from spoold.reporting import text
from spoold.store.alerts import Message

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
    assert max(map(len, raw.splitlines())) <= 998
