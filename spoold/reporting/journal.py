"""The daemon's log on stderr: lines with a priority for journald, with the time for anyone else.

Lines are held until `flush`, so that a turn of the loop costs one write.
"""

import os
import time
from contextlib import suppress
from functools import cache

from spoold.reporting.text import printable

_ERROR, _WARNING, _INFO = 3, 4, 6  # as in syslog(3)
_LABELS = {_ERROR: "error: ", _WARNING: "warning: ", _INFO: ""}
_COLOURS = {_ERROR: "\033[1;31m", _WARNING: "\033[33m", _INFO: ""}

_lines: list[tuple[int, str]] = []


def info(message: str) -> None:
    _lines.append((_INFO, message))


def warning(message: str) -> None:
    _lines.append((_WARNING, message))


def error(message: str) -> None:
    _lines.append((_ERROR, message))


def flush() -> None:
    if not _lines:
        return
    heads, tail = _decoration()
    clock = "" if is_journald() else time.strftime("%Y-%m-%d %H:%M:%S ")
    text = "".join(f"{clock}{heads[level]}{printable(line)}{tail}" for level, line in _lines)
    _lines.clear()
    data = memoryview(text.encode())
    with suppress(OSError):  # a closed terminal or a full disk must not stop the work
        while data:
            data = data[os.write(2, data) :]


@cache
def is_journald() -> bool:
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


@cache
def _decoration() -> tuple[dict[int, str], str]:
    if is_journald():
        return {level: f"<{level}>" for level in _LABELS}, "\n"
    if os.isatty(2) and not os.environ.get("NO_COLOR"):
        return {level: _COLOURS[level] + label for level, label in _LABELS.items()}, "\033[0m\n"
    return _LABELS, "\n"
