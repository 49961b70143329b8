"""A runner's lock file: its lock proves that the runner lives, and it records the last attempt.

The record is one line, `CRC JSON`, written over the start of a file that was filled beforehand,
so that a full disk cannot refuse it. A runner outlives its daemon, so the next daemon may be newer:
version 2 is an object whose unknown names are passed over, and version 1 was a list.
"""

import json
import os
from binascii import crc32
from typing import Any, NamedTuple

from spoold.model.launch import Result
from spoold.process.tree import Origin, Process
from spoold.system import compact_json

VERSION = 2

_PREALLOCATED, _LONGEST = 4096, 1 << 16  # bytes
_RESULT_OF_VERSION_1 = (
    *("ending", "problem", "exit_code", "signal", "ended_at", "duration", "cpu_time"),
    *("peak_memory", "out_of_memory", "note"),
)


class Record(NamedTuple):
    """All that a daemon needs to adopt an attempt, or to clean up after its runner."""

    token: str = ""  # empty until the first attempt
    runner: Process | None = None
    origin: Origin | None = None
    file: str | None = None  # as in the launch
    output: str | None = None
    kill_after: float = 60  # a guess for version 1, which did not record it
    due: float | None = None  # when its time is up, on the monotonic clock
    held_by: str | None = None  # the background jobs that keep it going
    result: Result | None = None
    final: bool = False  # the runner has left in good order, so it started nothing later
    is_confined: bool = False  # it runs as a service, which is named after its token

    @property
    def is_starting(self) -> bool:
        """Tell whether the runner has taken the attempt on, and has yet to start its process."""
        return bool(self.origin and not self.origin.session and not self.result)


def prepare(fd: int) -> None:
    """Fill a new lock file."""
    write(fd, {"token": ""}, _PREALLOCATED)


def write(fd: int, fields: dict[str, Any], length: int = 0) -> None:
    """Store those fields of a Record that are given. A result is itself given by field name."""
    text = compact_json.encode((VERSION, fields)).encode()
    line = (b"%08x %s\n" % (crc32(text), text)).ljust(length)
    done = os.pwrite(fd, line, 0)
    while done < len(line):  # a write that fills the disk is cut short, and the next tells why
        done += os.pwrite(fd, line[done:], done)


def read(fd: int) -> Record | None:
    """Return the record, or None if a power cut tore it."""
    checksum, _, text = os.pread(fd, _LONGEST, 0).partition(b"\n")[0].partition(b" ")
    if checksum != b"%08x" % crc32(text):
        return None
    version, *rest = json.loads(text)
    if version == 1:
        fields = dict(zip(("token", "origin", "result", "final"), rest, strict=True))
    else:
        fields = {name: value for name, value in rest[0].items() if name in Record._fields}
    for name, parse in ("runner", Process._make), ("origin", Origin._make), ("result", result_from):
        if fields.get(name):
            fields[name] = parse(fields[name])
    return Record(**fields)


def read_path(path: str) -> Record | None:
    """Return the record in a lock file, or None if that is torn or gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return read(file.fileno())
    except FileNotFoundError:
        return None


def result_from(fields: dict[str, Any] | list[Any]) -> Result:
    """Return the result in a record or a report of any version."""
    if isinstance(fields, list):
        fields = dict(zip(_RESULT_OF_VERSION_1, fields, strict=True))
    known = Result._field_defaults | fields
    return Result._make(map(known.get, Result._fields))
