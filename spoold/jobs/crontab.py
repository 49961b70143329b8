"""Reading a crontab as Debian's cron does, line by line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A name may be in quotes too. Cron expands nothing in a value, and knows no comment after it.
_VARIABLE = re.compile(r"""(?P<quote>["']?)(?P<name>[^\s="']+)(?P=quote)\s*=\s*(?P<value>.*)""")
_SCHEDULE = r"(?P<schedule>-?@\w+|-?[\d*~]\S*(?:\s+\S+){4})"
_WITH_USER = re.compile(rf"{_SCHEDULE}\s+(?P<user>\S+)\s+(?P<text>\S.*)")
_WITHOUT_USER = re.compile(rf"{_SCHEDULE}\s+(?P<text>\S.*)")
_BEFORE_PERCENT = re.compile(r"(?:\\.|[^%])*")


class CronEntry(NamedTuple):
    """A line that runs a command."""

    number: int
    schedule: str  # five fields or a word such as @daily, unchecked
    user: str | None  # None in a user's own crontab
    text: str  # the rest of the line, as it is written

    @property
    def command(self) -> str:
        r"""Return what its shell gets: the text up to the first %, with \% as % and \\ as \."""
        return re.sub(r"\\([\\%])", r"\1", self.written_command).rstrip()

    @property
    def written_command(self) -> str:
        command = _BEFORE_PERCENT.match(self.text)
        assert command
        return command[0]

    @property
    def stdin(self) -> str:
        r"""Return the text after the first %, with each further % as a newline, and \% as %."""
        written = self.text[len(self.written_command) + 1 :]
        text = re.sub(r"(?<!\\)%", "\n", written).replace(r"\%", "%")
        return text if not text or text.endswith("\n") else f"{text}\n"


class Variable(NamedTuple):
    """A line that sets a variable for the entries below it."""

    number: int
    name: str
    value: str


class Comment(NamedTuple):
    """A line that begins with #."""

    number: int
    text: str


class BadLine(NamedTuple):
    """A line that is no entry, variable or comment."""

    number: int


Line = CronEntry | Variable | Comment | BadLine


def read(content: bytes, *, has_users: bool) -> Iterator[Line]:
    """Yield a crontab's lines, but for empty ones. The system's have a column for the user."""
    entry_pattern = _WITH_USER if has_users else _WITHOUT_USER
    for number, raw in enumerate(content.splitlines(), 1):
        line = raw.decode("utf-8-sig", "surrogateescape").lstrip()
        if line.startswith("#"):
            yield Comment(number, line.rstrip())
        elif variable := _VARIABLE.fullmatch(line.rstrip()):
            yield _variable(number, variable["name"], variable["value"])
        elif entry := entry_pattern.fullmatch(line):
            schedule = " ".join(entry["schedule"].split())
            yield CronEntry(number, schedule, entry["user"] if has_users else None, entry["text"])
        elif line:
            yield BadLine(number)


def _variable(number: int, name: str, value: str) -> Variable | BadLine:
    """Take the quotes off a value. Cron allows nothing after the closing one."""
    if not value.startswith(("'", '"')):
        return Variable(number, name, value)
    inside, closing, rest = value[1:].partition(value[0])
    return Variable(number, name, inside) if closing and not rest else BadLine(number)
