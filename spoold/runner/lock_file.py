"""A runner's lock file: its lock proves that the runner lives, and it records the last attempt.

The record is one line, `CRC JSON`, written over the start of a file that was filled beforehand,
so that a full disk cannot refuse it.
"""

import json
import os
from binascii import crc32
from typing import NamedTuple

from spoold.model.launch import Result
from spoold.process.tree import Origin

VERSION = 1
SIZE = 4096


class Record(NamedTuple):
    token: str  # empty until the first attempt
    origin: Origin | None = None
    result: Result | None = None
    final: bool = False  # the runner has left in good order, so it started nothing later


def prepare(fd: int) -> None:
    _overwrite(fd, _line(Record("")).ljust(SIZE))


def write(fd: int, record: Record) -> None:
    _overwrite(fd, _line(record))


def read(fd: int) -> Record | None:
    """None if a power cut tore the record."""
    checksum, _, text = os.pread(fd, SIZE, 0).partition(b"\n")[0].partition(b" ")
    if checksum != b"%08x" % crc32(text):
        return None
    version, *fields = json.loads(text)
    if version != VERSION:
        return None
    token, origin, result, final = fields
    return Record(token, origin and Origin(*origin), result and Result(*result), final)


def _line(record: Record) -> bytes:
    text = json.dumps([VERSION, *record]).encode()
    return b"%08x %s\n" % (crc32(text), text)


def _overwrite(fd: int, data: bytes) -> None:
    # A write that fills the disk is cut short, and only the next one tells why.
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:], done)
