"""A stand-in for sendmail, first on a daemon's PATH, that keeps each message in a file."""

import email
import email.policy

from tests.rigs.waiting import until


class Sendmail:
    def __init__(self, daemon):
        self.directory = daemon.root / "mail"
        self.directory.mkdir()
        self.directory.chmod(0o777)
        self.broken = self.directory / "broken"  # it refuses the address in this file
        program = self.directory / "sendmail"
        program.write_text(
            f"#!/bin/sh\ncd {self.directory}\n"
            "if grep -qsxF $2 broken; then echo 'queue is full' >&2; exit 75; fi\n"
            '{ echo "Arguments: $*"; cat; } > $$ && mv $$ "$(date +%s%N).eml"\n'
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
