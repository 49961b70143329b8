"""Watching processes that are not our children: their end, and how they ended."""

import fcntl
import os
import select
import struct
from contextlib import suppress

from spoold.system import kernel, procfs
from spoold.system.loop import Callback, Loop

# struct pidfd_info: a mask of what is asked for and then known, and at its end the wait status.
_INFO = struct.Struct("=Q52xi")
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8

Exit = tuple[int | None, int | None]  # an exit code or a signal; neither if it is not known


def exit_of(wait_status: int) -> Exit:
    code = os.waitstatus_to_exitcode(wait_status)
    return (code, None) if code >= 0 else (None, -code)


def exit_of_zombie(pid: int) -> Exit:
    """Return how a process ended, if it still waits to be reaped."""
    with suppress(OSError):
        if (found := procfs.stat(pid)) and found.state == procfs.ZOMBIE:
            return exit_of(found.wait_status)
    return None, None


class PidWatcher:
    """Calls back once a process has ended, until it is closed. It holds a pidfd of it."""

    def __init__(self, loop: Loop, pid: int, ended: Callback) -> None:
        self.pid = pid
        self._loop = loop
        self._ended: Callback | None = ended
        self._fd: int | None = None
        try:
            self._fd = kernel.pidfd_open(pid)
        except OSError:
            loop.call_later(0, self._check)
        else:
            loop.watch(self._fd, self._check)

    @property
    def has_ended(self) -> bool:
        if self._fd is None:
            return True
        poll = select.poll()
        poll.register(self._fd, select.POLLIN)
        return bool(poll.poll(0))

    def exit(self) -> Exit:
        """Return how it ended. Once it has been reaped, only Linux 6.15 and later can tell."""
        if self._fd is None:
            return None, None
        as_zombie = exit_of_zombie(self.pid)  # first, since it may be reaped at any moment
        return self._exit_of_reaped(self._fd) or as_zombie

    def close(self) -> None:
        self._ended = None
        if self._fd is not None:
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = None

    def _exit_of_reaped(self, fd: int) -> Exit | None:
        with suppress(OSError):
            answer = fcntl.ioctl(fd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0))
            known, status = _INFO.unpack(answer)
            return exit_of(status) if known & _PIDFD_INFO_EXIT else None
        return None

    def _check(self) -> None:
        # The event may be meant for a closed descriptor that had this number earlier in the turn.
        if self._ended and self.has_ended:
            self._ended()
