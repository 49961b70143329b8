"""A pipe that bash writes lines to. It has no name but its place in /proc, so leaves no litter."""

import os

_CAPACITY = 64 * 1024


class Letterbox:
    def __init__(self) -> None:
        self.fd, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"
        self.has_ended = False
        self._writer: int | None = writer  # keeps the pipe from ending before bash has opened it
        self._rest = b""

    @property
    def awaits_bash(self) -> bool:
        return self._writer is not None

    def let_go(self) -> None:
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None

    def lines(self) -> list[bytes]:
        try:
            data = os.read(self.fd, _CAPACITY)
        except BlockingIOError:
            return []
        self.has_ended = not data
        *lines, self._rest = (self._rest + data).split(b"\n")
        return lines
