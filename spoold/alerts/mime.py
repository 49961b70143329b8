"""A message as a mail that is valid by RFC 5322 and 2045, whatever its names and its text."""

import os
import re
from contextlib import suppress
from pathlib import Path

from spoold.store.alerts import Message

_LONGEST_SUBJECT = 200
_LONGEST_LINE, _LONGEST_ENCODED_LINE = 998, 76
_PLAIN_LINE = re.compile(rf"[\t -~]{{0,{_LONGEST_LINE}}}")
_DOT_ATOM = re.compile(r"[\w$'+=-]+(\.[\w$'+=-]+)*", re.ASCII)


def as_mail(message: Message, sender: str, address: str) -> bytes:
    """Return the bytes that sendmail reads. They are all ASCII, so any server can pass them on."""
    from email import policy, utils  # slow to import, and most daemons never send mail
    from email.message import EmailMessage

    mail = EmailMessage(policy.default.clone(max_line_length=_LONGEST_ENCODED_LINE))
    body = message.body or "More: spoold status\n"
    is_plain = all(map(_PLAIN_LINE.fullmatch, body.split("\n")))
    mail.set_content(body, cte="7bit" if is_plain else "quoted-printable")
    domain = _domain()
    mail["From"] = f"spoold <{_in_header(sender, domain) or f'root@{domain}'}>"
    mail["To"] = _in_header(address, domain) or "undisclosed-recipients:;"
    title = f"spoold@{os.uname().nodename.partition('.')[0]}: {message.subject[:_LONGEST_SUBJECT]}"
    # "=?" would begin an encoded word, which can spell a line break.
    mail["Subject"] = title.replace("=?", r"=\x3f")
    mail["Date"] = utils.formatdate(localtime=True)
    mail["Message-ID"] = utils.make_msgid(domain=domain)
    mail["Auto-Submitted"] = "auto-generated"
    longest = _LONGEST_LINE if title.isascii() else _LONGEST_ENCODED_LINE
    return mail.as_bytes(policy=mail.policy.clone(max_line_length=longest))


def as_message(mail: bytes) -> Message:
    """Undo `as_mail`."""
    from email import message_from_bytes, policy

    parsed = message_from_bytes(mail, policy=policy.default)
    return Message(parsed["Subject"].partition(": ")[2], parsed.get_content())


def _in_header(address: str, default_domain: str) -> str | None:
    """Return an address or a user's name with a domain, or None if it is too odd for a header."""
    user, _, domain = address.partition("@")
    parts = user, domain or default_domain
    return "@".join(parts) if all(map(_DOT_ATOM.fullmatch, parts)) else None


def _domain() -> str:
    """Return this host's name in mail. DNS is not asked, since it may take long to answer."""
    names = [os.uname().nodename, "localhost"]
    with suppress(OSError):
        names[:0] = Path("/etc/mailname").read_text("ascii", "replace").split()[:1]
    return next(filter(_DOT_ATOM.fullmatch, names))
