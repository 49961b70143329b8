"""Input, which is read only as fast as it is used, and cut into records."""

import os
import select
from collections.abc import Iterable, Iterator
from functools import partial

from spoold.errors import Refusal
from spoold.fanout.outlet import is_ready
from spoold.fanout.pool import Pool

_CHUNK = 64 * 1024


class TooLong(Refusal):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"argument line too long: an item of the input is over {limit:,} bytes. "
            "Check the delimiter."
        )


def open_input(path: bytes) -> int:
    """Return a descriptor of a file, or of stdin for "-".

    Call this before there is a pool: opening a FIFO blocks, and a pool defers Ctrl-C.
    """
    if path == b"-":
        return 0
    with open(path, "rb", buffering=0) as file:  # unlike os.open, it refuses a directory by name
        return os.dup(file.fileno())


def read_chunks(pool: Pool, fd: int) -> Iterator[bytes]:
    """Yield the input in pieces. While there is none, the pool goes on reaping its jobs."""
    has_input = partial(is_ready, fd, select.POLLIN)
    while True:
        pool.poll()
        if not has_input():  # never so for a regular file, which the loop could not watch
            pool.loop.watch(fd, lambda: None)
        try:
            pool.wait_for(has_input)
        finally:
            pool.loop.unwatch(fd)
        if not (chunk := os.read(fd, _CHUNK)):
            return
        yield chunk


def records(chunks: Iterable[bytes], delimiter: bytes, limit: int) -> Iterator[bytes]:
    """Yield the records, of at most `limit` bytes each. The last needs no delimiter after it."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(delimiter)
        for record in whole:
            if len(record) > limit:
                raise TooLong(limit)
            yield record
        if len(rest) >= limit + len(delimiter):
            raise TooLong(limit)
    if rest:
        yield rest
