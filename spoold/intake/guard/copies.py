"""The names of the files that the guard leaves in a spool, and that the daemon takes as drops."""

import os
import re
import time
from typing import NamedTuple

PREFIX = ".spoold-"
DRAFT = f"{PREFIX}draft"  # of a copy, until it is whole

KEPT = "kept"  # a whole script, whose name was written again
TAIL = "tail"  # what was appended to a script after that had been taken
MIXED = "mixed"  # what two writers wrote at once
LOST = "lost"  # an empty file, which stands for a script that could not be kept

_COPY = re.compile(rf"(?s){re.escape(PREFIX)}({KEPT}|{TAIL}|{MIXED}|{LOST})-([0-9]{{1,19}})-(.+)")
_LONGEST_NAME = 255


class Copy(NamedTuple):
    kind: str
    made_at: int  # in nanoseconds
    name: str  # under which it was dropped


def new_name(kind: str, name: str) -> str:
    """Return a file name for a copy. A name that leaves no room loses its beginning."""
    head = f"{PREFIX}{kind}-{time.time_ns()}-"
    return head + os.fsdecode(os.fsencode(name)[len(head) - _LONGEST_NAME :])


def parse(file_name: str) -> Copy | None:
    found = _COPY.fullmatch(file_name)
    return found and Copy(found[1], int(found[2]), found[3])
