"""Hints that a spool directory has changed. They only save waiting for the next scan."""

import os
from collections import deque

from watchdog.events import (
    DirModifiedEvent,
    EventsLostEvent,
    FileClosedEvent,
    FileModifiedEvent,
    FileMovedEvent,
    FileSystemEvent,
)
from watchdog.observers.api import EventQueue, ObservedWatch
from watchdog.observers.inotify import InotifyFullEmitter
from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import Mask

from spoold.errors import BadConfig
from spoold.loop import Loop

NO_WATCH = (
    "Drops are then found seconds late. "
    "Raise fs.inotify.max_user_watches and fs.inotify.max_user_instances with sysctl."
)


def require_inotify() -> None:
    """Raise BadConfig unless a directory can be watched."""
    try:
        watch = Watch(Loop(), "/proc/self/fd")
        watch.start()
    except OSError as error:
        raise BadConfig(f"inotify: {error.strerror}. {NO_WATCH}") from None
    watch.stop()


class Watch(InotifyFullEmitter):
    """A thread. It touches nothing but `hints`, `overflowed` and the loop's alarm."""

    def __init__(self, loop: Loop, path: str) -> None:
        super().__init__(EventQueue(), ObservedWatch(os.path.realpath(path), recursive=False))
        self.hints: deque[tuple[str, bool]] = deque()  # a name, and whether it was written
        self.overflowed = False
        self._loop = loop

    def get_event_mask_from_filter(self) -> Mask:
        # Not MOVED_FROM: watchdog would hold all later events back for half a second at each claim.
        # MODIFY only stands between two closes, which the kernel would otherwise merge into one.
        arrivals = In.IN_CREATE | In.IN_MODIFY | In.IN_CLOSE_WRITE | In.IN_MOVED_TO
        return Mask(arrivals | In.IN_DELETE_SELF)

    def queue_event(self, event: FileSystemEvent) -> None:
        if isinstance(event, DirModifiedEvent | FileModifiedEvent):
            return
        path = os.fsdecode(event.dest_path or event.src_path)
        if isinstance(event, EventsLostEvent) or path == self.watch.path:
            self.overflowed = True
        else:
            written = isinstance(event, FileClosedEvent | FileMovedEvent)
            self.hints.append((path.rpartition("/")[2], written))
        if len(self.hints) <= 1:  # else the loop is yet to empty it
            self._loop.wake()
