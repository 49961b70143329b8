"""The process that reads a job's batch for the daemon, just as `spoold submit` would read it."""

import os
import sys

from spoold.config import accounts
from spoold.errors import Refusal
from spoold.intake import sources
from spoold.process.spawn import drop_privileges
from spoold.reporting.text import printable


def _remark(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr)


def main() -> None:
    """Become the user whose number is the last argument, and print the batch that precedes it."""
    path, uid = sys.argv[-2], int(sys.argv[-1])
    try:
        if uid != os.geteuid():
            if not (account := accounts.account(uid)):
                raise Refusal(f"user {uid} no longer exists.")
            drop_privileges(*account.identity)
        sys.stdout.buffer.write(sources.read(path, _remark).content)
        sys.stdout.flush()
    except Refusal as refusal:
        sys.exit(printable(str(refusal)))
    except OSError as error:
        what = f"{accounts.user_name(uid)} cannot read {error.filename or path}"
        sys.exit(printable(f"{what}: {error.strerror}."))
