"""Making the copies of one script a single file, so that `flock "$0"` keeps a second run out.

Each copy lies in a runner's directory, as a hard link of a file beside those directories. That file
is named after its owner, its name and its text, and goes with the last copy.
"""

import fcntl
import os
from binascii import crc32
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def join(copy: str, script: bytes) -> str:
    """Link a fresh copy with the others, and return the path to `leave` once it is removed."""
    directory, name = os.path.split(copy)
    key = f"{os.stat(copy).st_uid}-{crc32(os.fsencode(name)):08x}-{crc32(script):08x}"
    shared = f"{os.path.dirname(directory)}/script-{key}"
    with _locked(shared):
        with suppress(FileNotFoundError), open(shared, "rb") as file:
            if file.read(len(script) + 1) == script:
                os.unlink(copy)
                os.link(shared, copy)
                return shared
            os.unlink(shared)  # a run has rewritten itself
        os.link(copy, shared)
    return shared


def leave(shared: str) -> None:
    with suppress(OSError), _locked(shared):
        if os.stat(shared).st_nlink == 1:
            os.unlink(shared)


@contextmanager
def _locked(shared: str) -> Iterator[None]:
    fd = os.open(os.path.dirname(shared), os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
