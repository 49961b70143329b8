"""The events of all spools: one inotify instance, which the loop reads."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from watchdog.observers.inotify_c import (
    CallbackId,
    InotifyConstants,
    InotifyFD,
    Mask,
    Watch,
    WatchCallback,
    WatchDescriptor,
    inotify_add_watch,
    inotify_init,
)

from spoold.errors import BadConfig
from spoold.system.io_thread import blocking
from spoold.system.loop import Loop

NO_WATCH = (
    "Drops are then found seconds late. "
    "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl."
)

_BURST, _BURST_PAUSE = 32, 0.03  # after so many events in so short a time, the next ones gather
_MOST_READS = 64  # more than the kernel's queue holds


def require_inotify() -> None:
    """Raise BadConfig unless a directory can be watched."""
    fd = inotify_init()
    try:
        if fd < 0 or inotify_add_watch(fd, b"/proc/self/fd", InotifyConstants.IN_CREATE) < 0:
            raise BadConfig(f"inotify: a directory cannot be watched. {NO_WATCH}")
    finally:
        with suppress(OSError):
            os.close(fd)


class _Inotify(InotifyFD):
    """watchdog's inotify, with reads that never wait. Its threads are not started."""

    def fileno(self) -> int:
        return self._inotify_fd

    def add_callback(
        self, path: bytes, mask: Mask, callback: WatchCallback, id_: CallbackId
    ) -> WatchDescriptor:
        """Do without watchdog's lock: a mount that hangs would keep it, and each event needs it."""
        if (wd := blocking(inotify_add_watch)(self._inotify_fd, path, mask)) < 0:
            self._raise_error()
        self._watch_for_wd.setdefault(wd, Watch(wd, mask, path)).callbacks[id_] = callback
        return WatchDescriptor(wd)

    def _check_inotify_fd(self, timeout_ms: int | None = None) -> bool:
        return super()._check_inotify_fd(0)


class Watcher:
    """Reads the events, and lets them gather while they come in a burst.

    It holds the one inotify instance, which the first watch makes. Finders add watches, and
    whoever must know of every file so far calls `catch_up`, which ignores the gathering.
    """

    def __init__(self, loop: Loop) -> None:
        self.afterwards: set[Callable[[], None]] = set()  # called once the events are passed on
        self._loop = loop
        self._inotify: _Inotify | None = None
        self._burst = 0
        self._burst_began = 0.0

    def add(self, directory: int, mask: int, callback: WatchCallback) -> WatchDescriptor:
        """Pass the events of an open directory to `callback`."""
        if not self._inotify:
            self._inotify = _Inotify()
            os.set_inheritable(self._inotify.fileno(), False)
            self._listen()
        path = b"/proc/self/fd/%d" % directory
        return self._inotify.add_callback(path, Mask(mask), callback, CallbackId(id(callback)))

    def remove(self, watch: WatchDescriptor, callback: WatchCallback) -> None:
        if self._inotify:
            with suppress(OSError):
                self._inotify.remove_callbacks([(watch, CallbackId(id(callback)))])

    def catch_up(self) -> None:
        """Pass on every event so far."""
        for _ in range(_MOST_READS):
            if not self._read():
                return

    def _listen(self) -> None:
        if self._inotify:
            self._loop.watch(self._inotify.fileno(), self._read_or_pause)

    def _read_or_pause(self) -> None:
        if (now := time.monotonic()) > self._burst_began + 2 * _BURST_PAUSE:
            self._burst, self._burst_began = 0, now
        self._burst += self._read()
        if self._burst > _BURST and self._inotify:
            self._loop.unwatch(self._inotify.fileno())
            self._loop.call_later(_BURST_PAUSE, self._listen)

    def _read(self) -> int:
        if not self._inotify:
            return 0
        events = self._inotify.read_events(event_buffer_size=1 << 17)
        for event in events:
            self._inotify.handle_event(event)
        while self.afterwards:
            self.afterwards.pop()()
        return len(events)
