"""A stand-in for sendmail, first on a daemon's PATH, that keeps each message in a file."""

import email
import email.policy
import re

from tests.rigs.waiting import until


def require_valid(raw):
    """Check a mail by RFC 5322, 2045 and 2047, and return it."""
    mail = email.message_from_bytes(raw, policy=email.policy.strict)
    assert not any(header.defects for header in mail.values())
    assert mail["Date"].datetime and re.fullmatch(r"<\S+@\S+>", mail["Message-ID"])
    assert mail["From"].addresses and all(each.domain for each in mail["From"].addresses)
    assert all(each.domain for each in mail["To"].addresses)
    assert re.fullmatch(rb"[\t\n -~]*", raw) and max(map(len, raw.splitlines())) <= 998
    head, _, body = raw.partition(b"\n\n")
    encoded = [line for line in head.splitlines() if b"=?" in line]
    if mail["Content-Transfer-Encoding"] != "7bit":
        encoded += body.splitlines()
    assert all(len(line) <= 76 for line in encoded)
    return mail


class Sendmail:
    def __init__(self, daemon, status_if_broken=75):
        self._daemon = daemon
        self.directory = daemon.root / "mail"
        self.directory.mkdir()
        self.directory.chmod(0o777)
        self.broken = self.directory / "broken"  # it defers mail to the address in this file
        self.banned = self.directory / "banned"  # it refuses a mail that has a line of this file
        program = self.directory / "sendmail"
        program.write_text(
            f"#!/bin/sh\ncd {self.directory}\n"
            f"if grep -qsxF $2 broken; then echo 'queue is full' >&2; exit {status_if_broken}; fi\n"
            '{ echo "Arguments: $*"; cat; } > $$\n'
            "if grep -qsFf banned $$; then printf '554 spam\\nnot sent\\n' >&2; exit 69; fi\n"
            'mv $$ "$(date +%s%N).eml"\n'
        )
        program.chmod(0o755)
        daemon.env["PATH"] = f"{self.directory}:{daemon.env['PATH']}"

    def mails(self):
        return [
            email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
            for path in sorted(self.directory.glob("*.eml"))
        ]

    def until_mails(self, number):
        until(lambda: len(self.mails()) >= number)
        return self.mails()

    def subjects(self):
        """Return the subject of each alert so far, whether it came alone or in a digest."""
        found = []
        for mail in self.mails():
            subject = mail["Subject"].partition(": ")[2]
            listed = mail.get_content().partition("-" * 72)[0]
            found += re.findall(r"(?m)^    (.*)", listed) if " alerts: " in subject else [subject]
        return found

    def all_subjects(self):
        """Return those of all that is owed too. A restart ends the minute between two mails."""
        last = self._daemon.submit("false", "--name=last", "--weight=0")
        until(lambda: f"task {last} (last) failed" in self.subjects() or self._daemon.restart())
        return [subject for subject in self.subjects() if "(last)" not in subject]
