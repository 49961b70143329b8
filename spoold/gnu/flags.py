"""Command lines read as GNU tools read them: the options end where the command begins."""

import os
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spoold.config import paths
from spoold.errors import Refusal, WrongUsage
from spoold.fanout.pool import Lender

# A table of flags maps a flag's spellings, the main one first, to what follows it.
NOTHING, VALUE, ATTACHED_VALUE = range(3)
Table = Mapping[str, int]

SHARED: Table = {"--queue": VALUE, "--root": VALUE, "--user": NOTHING, "--help": NOTHING}
SHARED_HELP = """\
  --queue Q                 borrow each slot from this queue (default: $SPOOLD_QUEUE)
  --root DIR                the queue belongs to the daemon under DIR
  --user                    the queue belongs to your own daemon
  --help                    show this text
"""


class Unsupported(WrongUsage):
    """GNU's tool may have this flag or feature, and spoold lacks it.

    It is raised only before any input is read, any file is written or anything runs, so that a
    link named after the tool can still run the real one.
    """

    def __init__(self, tool: str, feature: str) -> None:
        super().__init__(
            f'{tool} does not support {feature}. "spoold {tool} --help" lists what it does.'
        )
        self.feature = feature
        self.status = 1 if tool == "xargs" else 255  # as the tool itself exits on a bad flag


class GivenFlag(NamedTuple):
    name: str  # the main spelling
    value: str | None


def parse(tool: str, table: Table, arguments: Iterable[str]) -> tuple[list[GivenFlag], list[bytes]]:
    """Return the flags in order, and the words after them."""
    reader = _Reader(tool, {**table, **SHARED}, arguments)
    flags: list[GivenFlag] = []
    while reader.words and reader.words[0].startswith("-") and reader.words[0] != "-":
        word = reader.words.popleft()
        if word == "--":
            break
        flags += [reader.long(word)] if word.startswith("--") else reader.short(word)
    return flags, [os.fsencode(word) for word in reader.words]


def lender(given: Mapping[str, str | None]) -> Lender | None:
    """Return the queue that the flags or SPOOLD_QUEUE say to borrow slots from, if any."""
    if "--root" in given and "--user" in given:
        raise Refusal("give --root or --user, not both.")
    return Lender.named(given.get("--queue"), paths.find(given.get("--root"), "--user" in given))


def number(flag: str, text: str | None, least: int) -> int:
    """Read a whole number of at least `least`."""
    digits = (text or "").strip().removeprefix("+")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19) or int(digits) < least:
        raise WrongUsage(f'{flag} takes a whole number of {least} or more, not "{text}".')
    return int(digits)


class _Reader:
    """Takes flags and their values off the front of `words`."""

    def __init__(self, tool: str, table: Table, arguments: Iterable[str]) -> None:
        self.words = deque(arguments)
        self._tool = tool
        self._known = {
            spelling: (spellings.split()[0], takes)
            for spellings, takes in table.items()
            for spelling in spellings.split()
        }

    def long(self, word: str) -> GivenFlag:
        spelling, equals, value = word.partition("=")
        name, takes = self._look_up(self._in_full(spelling))
        if equals and takes == NOTHING:
            raise WrongUsage(f"{spelling} takes no value.")
        if equals:
            return GivenFlag(name, value)
        return GivenFlag(name, self._value_of(spelling) if takes == VALUE else None)

    def short(self, word: str) -> list[GivenFlag]:
        flags: list[GivenFlag] = []
        for end, letter in enumerate(word[1:], start=2):
            name, takes = self._look_up(f"-{letter}")
            if takes != NOTHING:
                value = word[end:] or (self._value_of(f"-{letter}") if takes == VALUE else None)
                return [*flags, GivenFlag(name, value)]
            flags.append(GivenFlag(name, None))
        return flags

    def _in_full(self, spelling: str) -> str:
        """Expand an abbreviation, for xargs only.

        GNU parallel has so many flags that a prefix of one of ours is often another of its own.
        """
        if spelling in self._known or self._tool != "xargs":
            return spelling
        longer = [known for known in self._known if known.startswith(spelling)]
        return longer[0] if len(longer) == 1 else spelling

    def _look_up(self, spelling: str) -> tuple[str, int]:
        if spelling not in self._known:
            raise Unsupported(self._tool, spelling)
        return self._known[spelling]

    def _value_of(self, spelling: str) -> str:
        if not self.words:
            raise WrongUsage(f"{spelling} needs a value.")
        return self.words.popleft()
