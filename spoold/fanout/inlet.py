"""Input that is read only as fast as it is used, unless its writer has the slot we wait for."""

import os
import select
import stat

from spoold.fanout.backlog import Backlog
from spoold.fanout.outlet import Outlet, is_ready
from spoold.loop import Loop
from spoold.text import size

READ_AHEAD_LIMIT = 1 << 30
_CHUNK = 64 * 1024


class Inlet:
    def __init__(self, loop: Loop, outlet: Outlet, fd: int) -> None:
        self._loop = loop
        self._outlet = outlet
        self._fd = fd
        mode = os.fstat(fd).st_mode
        self._is_piped = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._backlog = Backlog()
        self._ended = False
        self._greedy = False

    def request(self) -> None:
        """See to it that the next piece comes."""
        if not self.has_arrived():
            self._read()
        if not self.has_arrived():
            self._loop.watch(self._fd, self._read)

    def has_arrived(self) -> bool:
        return self._ended or bool(self._backlog)

    def take(self) -> bytes:
        """The next piece, which is empty at the end."""
        return self._backlog.pop() if self._backlog else b""

    def read_ahead(self, greedy: bool) -> None:
        self._greedy = greedy and self._is_piped and self._backlog.on_disk < READ_AHEAD_LIMIT
        if self._greedy and not self._ended:
            self._loop.watch(self._fd, self._read)

    def close(self) -> None:
        self._ended = True
        self._loop.unwatch(self._fd)

    def _read(self) -> None:
        if not is_ready(self._fd, select.POLLIN):
            return
        if piece := os.read(self._fd, _CHUNK):
            self._backlog.append(piece)
        else:
            self.close()
        if self._greedy and self._backlog.on_disk >= READ_AHEAD_LIMIT:
            self._greedy = False
            self._outlet.tell(
                f"{size(READ_AHEAD_LIMIT)} of input waits for a slot, and no more is read until "
                "one comes. If the writer holds the last slot, give the queue another."
            )
        if not self._greedy:
            self._loop.unwatch(self._fd)


def open_input(path: bytes) -> int:
    """Call this before there is a pool: opening a FIFO blocks, and a pool defers Ctrl-C."""
    if path == b"-":
        return 0
    with open(path, "rb", buffering=0) as file:  # unlike os.open, it refuses a directory by name
        return os.dup(file.fileno())
