"""The flags of xargs, and what they ask for."""

import os
import re

from spoold.errors import WrongUsage
from spoold.fanout.pool import UNLIMITED
from spoold.gnu.flags import ATTACHED_VALUE, NOTHING, VALUE, GivenFlag, Table, number

FLAGS: Table = {
    "-0 --null": NOTHING,
    "-a --arg-file": VALUE,
    "-d --delimiter": VALUE,
    "-E": VALUE,
    "-e --eof": ATTACHED_VALUE,
    "-I": VALUE,
    "-i --replace": ATTACHED_VALUE,
    "-L": VALUE,
    "-l --max-lines": ATTACHED_VALUE,
    "-n --max-args": VALUE,
    "-P --max-procs": VALUE,
    "-r --no-run-if-empty": NOTHING,
    "-s --max-chars": VALUE,
    "-t --verbose": NOTHING,
    "-x --exit": NOTHING,
    "--process-slot-var": VALUE,
}

_USUAL_SIZE = 128 * 1024
_HEADROOM = 2048  # POSIX's allowance for a command that adds to its environment
_ESCAPES = dict(zip("abfnrtv\\", b"\a\b\f\n\r\t\v\\", strict=True))


class XargsOptions:
    """Checks the flags. Each that cancels another adds to `warnings`."""

    def __init__(self, flags: list[GivenFlag]) -> None:
        given = dict(flags)
        self.warnings: list[str] = []
        self.file = os.fsencode(given["-a"] or "") if "-a" in given else b"-"
        self.jobs = number("-P", given.get("-P", "1"), 0) or UNLIMITED
        self.runs_if_empty = "-r" not in given
        self.traces = "-t" in given
        self.slot_variable = _variable(given.get("--process-slot-var"))
        environment = sum(len(name) + len(value) + 2 for name, value in os.environb.items())
        self.system_size = os.sysconf("SC_ARG_MAX") - _HEADROOM - environment
        self.size = min(number("-s", given.get("-s", str(_USUAL_SIZE)), 1), self.system_size)

        # Among each of these groups the last flag wins.
        self.delimiter: bytes | None = None
        self.end_marker: bytes | None = None
        self.placeholder: bytes | None = None
        self.max_lines = self.max_arguments = 0
        for name, value in flags:
            if name in ("-0", "-d"):
                self.delimiter = b"\0" if value is None else _delimiter(value)
            elif name in ("-E", "-e"):
                self.end_marker = os.fsencode(value) if value else None
            elif name in ("-I", "-i", "-L", "-l", "-n"):
                self._group_by(name, value)
        if self.delimiter and self.end_marker:
            self.warnings.append("-E has no effect with -0 or -d.")
        self.must_fit = "-x" in given or bool(self.max_lines)

    def _group_by(self, flag: str, value: str | None) -> None:
        """Apply -I, -L or -n, each of which cancels the other two."""
        placeholder = None
        max_lines = max_arguments = 0
        if flag == "-n":
            max_arguments = number(flag, value, 1)
            if self.placeholder and max_arguments == 1:
                return  # -I takes one argument already
        elif flag in ("-L", "-l"):
            max_lines = number(flag, "1" if value is None else value, 1)
        elif value == "":
            raise WrongUsage(f"{flag} needs a string to replace, such as {{}}.")
        else:
            placeholder = os.fsencode(value or "{}")
        before = self.placeholder, self.max_lines, self.max_arguments
        after = placeholder, max_lines, max_arguments
        self.placeholder, self.max_lines, self.max_arguments = after
        if any(old and not new for old, new in zip(before, after, strict=True)):
            self.warnings.append(f"-I, -L and -n exclude each other, so only {flag} counts.")


def _delimiter(text: str) -> bytes:
    if len(os.fsencode(text)) == 1:
        return os.fsencode(text)
    if text.startswith("\\") and text[1] in _ESCAPES:
        return bytes([_ESCAPES[text[1]]])
    if code := re.fullmatch(r"\\(?:x0*([0-9a-fA-F]{1,2})|0*([0-3]?[0-7]{1,2}))", text):
        return bytes([int(code[1], 16) if code[1] else int(code[2], 8)])
    raise WrongUsage(rf'-d takes one byte, or an escape such as \n, \x2c or \054, not "{text}".')


def _variable(name: str | None) -> str | None:
    if name is not None and (not name or "=" in name):
        raise WrongUsage(f'--process-slot-var takes the name of a variable, not "{name}".')
    return name
