"""Learning that a process which is not our child has ended, and how."""

import fcntl
import os
import select
import struct
from contextlib import suppress

from spoold.fanout.outlet import is_ready
from spoold.loop import Callback, Loop

# struct pidfd_info: a mask of what is asked for and then known, and at its end the wait status.
_INFO = struct.Struct("=Q52xi")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_EXIT_CODE_FIELD = 49  # of /proc/PID/stat, counted from the state


class Departure:
    def __init__(self, loop: Loop, pid: int, gone: Callback) -> None:
        self.pid = pid
        self._loop = loop
        self._gone = gone
        self._fd: int | None = None
        try:
            self._fd = os.pidfd_open(pid)
        except ProcessLookupError:
            loop.call_later(0, gone)
        else:
            loop.watch(self._fd, self._check)

    @property
    def is_past(self) -> bool:
        return self._fd is None or is_ready(self._fd, select.POLLIN)

    def killer(self) -> int | None:
        """The signal that it died of. Once it is reaped, only Linux 6.15 and later can tell."""
        if self._fd is None:
            return None
        status = 0
        with suppress(OSError), open(f"/proc/{self.pid}/stat", "rb") as file:
            status = int(file.read().rpartition(b")")[2].split()[_EXIT_CODE_FIELD])
        with suppress(OSError):
            answer = fcntl.ioctl(self._fd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0))
            known, reaped_status = _INFO.unpack(answer)
            status = reaped_status if known & _PIDFD_INFO_EXIT else status
        return os.WTERMSIG(status) if os.WIFSIGNALED(status) else None

    def close(self) -> None:
        if self._fd is not None:
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = None

    def _check(self) -> None:
        # The event may be meant for a closed descriptor that had this number earlier in the turn.
        if self._fd is not None and self.is_past:
            self._gone()
