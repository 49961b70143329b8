"""Output that never blocks, so that a slow reader cannot keep a slot from being given back."""

import os
import select

from spoold.fanout.backlog import Backlog
from spoold.reporting.text import printable
from spoold.system.loop import Loop

STDOUT, STDERR = 1, 2
_ERASE_LINE = b"\r\x1b[K"


def is_ready(fd: int, event: int) -> bool:
    """Tell whether a read or a write would not block.

    Other processes share the caller's descriptors, so O_NONBLOCK is not ours to set.
    """
    poll = select.poll()
    poll.register(fd, event)
    return bool(poll.poll(0))


class Outlet:
    """Writes in the order given, across descriptors too: stdout and stderr may be one pipe.

    It holds the rest of the piece that is being written, and a backlog of later pieces, each with
    its descriptor as its first byte. There is a backlog only while there is a rest.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._backlog = Backlog()
        self._fd = STDOUT
        self._rest = memoryview(b"")
        self._shows_status = False
        self._in_mid_line = False

    @property
    def is_behind(self) -> bool:
        return bool(self._rest)

    def write(self, fd: int, data: bytes) -> None:
        self.erase_status()
        self._in_mid_line = not data.endswith(b"\n") and os.isatty(fd)
        self._send(fd, data)

    def tell(self, message: str) -> None:
        """Write a message of our own to stderr."""
        self.write(STDERR, f"spoold: {printable(message)}\n".encode())

    def show_status(self, line: str) -> None:
        """Put a line on the terminal, until the next write or the next such line erases it."""
        if line and not (self._in_mid_line or self.is_behind):
            self._shows_status = True
            self._send(STDERR, _ERASE_LINE + line.encode())

    def erase_status(self) -> None:
        if self._shows_status:
            self._shows_status = False
            self._send(STDERR, _ERASE_LINE)

    def _send(self, fd: int, data: bytes) -> None:
        if not self._rest:
            self._fd, self._rest = fd, memoryview(data)
            self._pump()
        elif data:
            self._backlog.append(bytes([fd]) + data)

    def _pump(self) -> None:
        self._loop.unwatch(self._fd)
        while self._rest:
            if not is_ready(self._fd, select.POLLOUT):
                self._loop.watch(self._fd, None, self._pump)
                return
            # A pipe that is ready promises room for this much and no more.
            rest, self._rest = self._rest, memoryview(b"")  # a failed write is not tried again
            self._rest = rest[os.write(self._fd, rest[: select.PIPE_BUF]) :]
            if not self._rest and self._backlog:
                piece = memoryview(self._backlog.pop())
                self._fd, self._rest = piece[0], piece[1:]
