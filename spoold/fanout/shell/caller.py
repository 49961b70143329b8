"""A bash process that calls spoold_go or spoold_wait, and the replies that it is owed."""

import fcntl
import os
import stat
from contextlib import suppress

from spoold.fanout.outlet import Outlet
from spoold.fanout.shell.departure import Departure
from spoold.loop import Callback, Loop
from spoold.text import printable

_PIPE_SIZES = (1 << 20, 64 << 20)  # what Linux lets anyone have, and what root gets


class Caller:
    def __init__(self, loop: Loop, pid: int, fd: int, gone: Callback) -> None:
        self.text = b""  # the pieces of a long command so far
        self._loop = loop
        self._pipe = os.open(f"/proc/{pid}/fd/{fd}", os.O_RDWR)  # so no write is a broken pipe
        self._outlet = Outlet(loop)
        self._requests: list[bytes] = []  # more than one if a trap has made a request of its own
        self._outlet.write(self._pipe, b"\n")
        self.departure = Departure(loop, pid, gone)

    @property
    def is_blocked(self) -> bool:
        return bool(self._requests)

    def expect(self, request: bytes) -> None:
        self._requests.append(request)

    def reply(self, status: int, answer: str, key: bytes = b"-") -> None:
        self._send(status, answer, key)
        while self._requests:
            self._send(1, complaint("spoold_go or spoold_wait was cut short by a trap."), b"-")

    def widen_input(self) -> None:
        """A `while read` loop cannot read ahead, but its pipe can be made to hold more."""
        path = f"/proc/{self.departure.pid}/fd/0"
        with suppress(OSError):
            if stat.S_ISFIFO(os.stat(path).st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                    for size in _PIPE_SIZES:
                        if fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) < size:
                            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, size)

    def close(self) -> None:
        self.departure.close()
        self._loop.unwatch(self._pipe)
        os.close(self._pipe)

    def _send(self, status: int, answer: str, key: bytes) -> None:
        reply = b"%b:%d %b %b\0" % (self._requests.pop(), status, key, os.fsencode(answer))
        self._outlet.write(self._pipe, reply)


def complaint(message: str) -> str:
    return f"spoold: {printable(message)}\n"
