"""Reading a crontab as cron does, line by line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A name may be in quotes too. Cron expands nothing in a value, and knows no comment after it.
_VARIABLE = re.compile(r"""(?P<quote>["']?)(?P<name>[^\s="']+)(?P=quote)\s*=\s*(?P<value>.*)""")
_QUOTED = re.compile(r"""(["'])(.*)\1""")
_SCHEDULE = r"(?P<schedule>@\w+|-?[\d*~]\S*(?:\s+\S+){4})"
_WITH_USER = re.compile(rf"{_SCHEDULE}\s+(?P<user>\S+)\s+(?P<text>.+)")
_WITHOUT_USER = re.compile(rf"{_SCHEDULE}\s+(?P<text>.+)")
_BEFORE_PERCENT = re.compile(r"(?:\\.|[^%])*")


class CronEntry(NamedTuple):
    """A line that runs a command."""

    number: int
    schedule: str  # five fields or a word such as @daily, unchecked
    user: str | None  # None in a user's own crontab
    command: str  # as its shell gets it: the text up to the first %, with each \% as %


class Variable(NamedTuple):
    """A line that sets a variable for the entries below it."""

    number: int
    name: str
    value: str


class BadLine(NamedTuple):
    """A line that is no entry, variable or comment."""

    number: int


def read(content: bytes, *, has_users: bool) -> Iterator[CronEntry | Variable | BadLine]:
    """Yield a crontab's lines, but for comments. The system's have a column for the user."""
    entry_pattern = _WITH_USER if has_users else _WITHOUT_USER
    for number, raw in enumerate(content.splitlines(), 1):
        line = raw.decode("utf-8-sig", "surrogateescape").strip()
        if not line or line.startswith("#"):
            continue
        if variable := _VARIABLE.fullmatch(line):
            quoted = _QUOTED.fullmatch(variable["value"])
            yield Variable(number, variable["name"], quoted[2] if quoted else variable["value"])
        elif entry := entry_pattern.fullmatch(line):
            schedule = " ".join(entry["schedule"].split())
            user = entry["user"] if has_users else None
            yield CronEntry(number, schedule, user, _command(entry["text"]))
        else:
            yield BadLine(number)


def _command(text: str) -> str:
    command = _BEFORE_PERCENT.match(text)
    assert command
    return command[0].replace(r"\%", "%")
