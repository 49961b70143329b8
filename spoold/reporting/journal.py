"""The daemon's log: entries with fields for journald, and lines on stderr for anyone else.

Entries wait in a backlog until `flush`, which gives the reader only what it takes at once. So a
reader that is slow, or has stopped, never holds up the daemon. What does not fit is dropped and
counted, and tasks' output is the first to go.
"""

import os
import select
import socket
import time
from collections import Counter, deque
from contextlib import suppress
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple, Protocol

from spoold.reporting.text import count, printable

_ERROR, _WARNING, _INFO = 3, 4, 6  # as in syslog(3)
_LABELS = {_ERROR: "error: ", _WARNING: "warning: ", _INFO: ""}
_COLOURS = {_ERROR: "\033[1;31m", _WARNING: "\033[33m", _INFO: ""}
_JOURNALD = "/run/systemd/journal/socket"
_MOST_WAITING = 100_000
_MOST_WAITING_FOR_OUTPUT = 10_000
_OUTPUT_LIFE = 5.0  # the longest that output may wait, with the daemon's own entries behind it


class Subject(Protocol):
    """The task that an entry is about."""

    @property
    def id(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def queue(self) -> str: ...


class _Entry(NamedTuple):
    level: int
    message: str
    task: Subject | None
    made_at: float
    expires_at: float  # on the monotonic clock


_backlog: deque[_Entry] = deque()
_unwritten = bytearray()  # lines that have left the backlog for stderr
_dropped = Counter[int]()  # by level


def info(message: str, task: Subject | None = None) -> None:
    _add(_INFO, message, task)


def warning(message: str, task: Subject | None = None) -> None:
    _add(_WARNING, message, task)


def error(message: str, task: Subject | None = None) -> None:
    _add(_ERROR, message, task)


def output(message: str, task: Subject) -> None:
    """Log a line that a task has printed, if the reader keeps up."""
    _add(_INFO, message, task, _MOST_WAITING_FOR_OUTPUT, _OUTPUT_LIFE)


def flush(patience: float = 0) -> bool:
    """Write until the reader takes nothing for `patience` seconds. Tell whether all is written."""
    with suppress(BlockingIOError, TimeoutError):
        while _backlog or _unwritten:
            if not _backlog or len(_unwritten) >= select.PIPE_BUF:
                _write(patience)
                continue
            entry = _backlog[0]
            if entry.expires_at < time.monotonic():
                _dropped[entry.level] += 1
            elif not (is_journald() and _send(entry, patience)):
                _unwritten.extend(_line(entry).encode())
            _backlog.popleft()
            if _dropped and not _backlog:
                loss = f"the log was read too slowly, and lacks {count(_dropped.total(), 'line')}"
                _add(min(_WARNING, *_dropped), loss, None)
                _dropped.clear()
    return not _backlog and not _unwritten


@cache
def is_journald() -> bool:
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


def _add(
    level: int, message: str, task: Subject | None, most: int = _MOST_WAITING, life: float = inf
) -> None:
    if len(_backlog) < most:
        _backlog.append(_Entry(level, message, task, time.time(), time.monotonic() + life))
    else:
        _dropped[level] += 1


def _send(entry: _Entry, patience: float) -> bool:
    """Give journald an entry with its fields. Return False if stderr must serve instead."""
    fields = [f"MESSAGE={entry.message}", f"PRIORITY={entry.level}", "SYSLOG_IDENTIFIER=spoold"]
    if task := entry.task:
        fields.append(f"SPOOLD_TASK_ID={task.id}")
        fields.append(f"SPOOLD_TASK_NAME={task.name}")
        fields.append(f"SPOOLD_QUEUE={task.queue}")
    # Only a newline ends a field, and `printable` leaves none.
    datagram = "".join(f"{printable(field)}\n" for field in fields).encode()
    try:
        _socket(patience).sendto(datagram, _JOURNALD)
    except (BlockingIOError, TimeoutError):
        raise
    except OSError:  # the socket is out of reach, or the entry is too long for it
        return False
    return True


@cache
def _socket(patience: float) -> socket.socket:
    sender = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    sender.settimeout(patience)
    return sender


def _write(patience: float) -> None:
    """Write no more than a pipe that is ready takes without blocking."""
    if not select.select([], [_stderr()], [], patience)[1]:
        raise TimeoutError
    try:
        del _unwritten[: os.write(_stderr(), _unwritten[: select.PIPE_BUF])]
    except BlockingIOError:
        raise
    except OSError:  # a closed terminal or a full disk must not stop the work
        _unwritten.clear()


@cache
def _stderr() -> int:
    """Open a terminal anew: it can block though it is ready, and others share the flags of ours."""
    if os.isatty(2):
        with suppress(OSError):
            return os.open("/proc/self/fd/2", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    return 2


def _line(entry: _Entry) -> str:
    heads, tail = _decoration()
    return f"{_clock(int(entry.made_at))}{heads[entry.level]}{printable(entry.message)}{tail}"


@lru_cache(1)
def _clock(second: int) -> str:
    return "" if is_journald() else time.strftime("%Y-%m-%d %H:%M:%S ", time.localtime(second))


@cache
def _decoration() -> tuple[dict[int, str], str]:
    if is_journald():
        return {level: f"<{level}>" for level in _LABELS}, "\n"
    if os.isatty(2) and not os.environ.get("NO_COLOR"):
        return {level: _COLOURS[level] + label for level, label in _LABELS.items()}, "\033[0m\n"
    return _LABELS, "\n"
