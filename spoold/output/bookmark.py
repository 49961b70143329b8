"""The file by which a reader who must have every byte holds back an attempt's runner.

The runner keeps all output from the bookmark's two offsets on, even if its task must wait. A
bookmark that is not set again within LEASE seconds has lapsed, so a dead daemon holds up no task.
"""

import os
import struct
import time
from contextlib import suppress

LEASE = 30.0

_OFFSETS = struct.Struct("<QQ")


def write(directory: str, stdout: int, stderr: int) -> None:
    with suppress(OSError):  # the reader will then find a gap, and say so
        fd = os.open(f"{directory}/bookmark", os.O_WRONLY | os.O_CREAT, 0o600)
        with open(fd, "wb") as file:
            file.write(_OFFSETS.pack(stdout, stderr))


def remove(directory: str) -> None:
    with suppress(OSError):
        os.unlink(f"{directory}/bookmark")


def read(directory: str) -> tuple[int, ...] | None:
    """Return the offsets that a reader has reached, or None if there is no reader."""
    with suppress(OSError), open(f"{directory}/bookmark", "rb") as file:
        if abs(time.time() - os.fstat(file.fileno()).st_mtime) < LEASE:
            return _OFFSETS.unpack(file.read(_OFFSETS.size).ljust(_OFFSETS.size, b"\0"))
    return None
