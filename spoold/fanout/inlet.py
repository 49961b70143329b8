"""Input that is read only as fast as it is used, and never blocks the loop."""

import os
import select

from spoold.fanout.outlet import is_ready
from spoold.system.loop import Loop

_CHUNK = 64 * 1024


class Inlet:
    """Reads one piece for each request."""

    def __init__(self, loop: Loop, fd: int) -> None:
        self._loop = loop
        self._fd = fd
        self._piece = b""
        self._has_ended = False

    def request(self) -> None:
        """Read the next piece now, or as soon as there is one."""
        self._read()
        if not self.has_arrived():
            self._loop.watch(self._fd, self._read)

    def has_arrived(self) -> bool:
        return self._has_ended or bool(self._piece)

    def take(self) -> bytes:
        """Return the piece that has arrived, which is empty at the end of the input."""
        piece, self._piece = self._piece, b""
        return piece

    def close(self) -> None:
        self._has_ended = True
        self._loop.unwatch(self._fd)

    def _read(self) -> None:
        if not self.has_arrived() and is_ready(self._fd, select.POLLIN):
            self._piece = os.read(self._fd, _CHUNK)
            self._has_ended = not self._piece
            self._loop.unwatch(self._fd)


def open_input(path: bytes) -> int:
    """Return a descriptor of a file, or of stdin for "-".

    Call this before there is a pool: opening a FIFO blocks, and a pool defers Ctrl-C.
    """
    if path == b"-":
        return 0
    with open(path, "rb", buffering=0) as file:  # unlike os.open, it refuses a directory by name
        return os.dup(file.fileno())
