"""Waking the commands that follow output. While their tasks print nothing, they cost nothing."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial

from spoold.config.paths import Paths
from spoold.daemon.api.access import Caller
from spoold.daemon.api.log_reader import LogReader
from spoold.daemon.api.waiting import Enclosure
from spoold.model.task import Event
from spoold.output import room as output_room
from spoold.output import stream as output
from spoold.protocol.output import Position
from spoold.scheduler.core import Scheduler
from spoold.system import inotify
from spoold.system.loop import Loop

_NEXT_CHANGE = inotify.MODIFY | inotify.DELETE | inotify.ONESHOT
_SECONDS_A_WAKE_UP = 0.01  # so that any number of followers takes a small part of the daemon's time
_POLL = 0.5  # for a directory that cannot be watched

_Interest = tuple[LogReader, int]  # a reader and one of its tasks


class _Directories:
    """Tells once of the next write in a directory."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._interests: dict[int, set[_Interest]] = {}  # by watch
        self._watches: dict[_Interest, int] = {}

    def watch(self, directory: str, interest: _Interest) -> None:
        if interest in self._watches:
            return
        try:
            output.make_directory(directory)
            watch = self._inotify.add(directory, _NEXT_CHANGE)
        except OSError:  # the host's limits are reached, or the disk is full
            self._loop.call_later(_POLL, partial(interest[0].notify, interest[1]))
        else:
            self._interests.setdefault(watch, set()).add(interest)
            self._watches[interest] = watch

    def unwatch(self, interest: _Interest) -> None:
        if (watch := self._watches.pop(interest, None)) is not None:
            self._interests[watch].remove(interest)
            if not self._interests[watch]:
                del self._interests[watch]
                self._inotify.remove(watch)

    def forget(self, reader: LogReader) -> None:
        for interest in [each for each in self._watches if each[0] is reader]:
            self.unwatch(interest)

    @cached_property
    def _inotify(self) -> inotify.Inotify:
        events = inotify.Inotify()
        self._loop.watch(events.fd, self._hear)
        return events

    def _hear(self) -> None:
        woken = 0
        for fired, mask, _, _ in self._inotify.read():
            for watch in list(self._interests) if mask & inotify.Q_OVERFLOW else [fired]:
                for reader, task in self._interests.pop(watch, ()):
                    del self._watches[reader, task]
                    reader.notify(task)
                    woken += 1
        if woken:
            self._loop.unwatch(self._inotify.fd)
            listen = partial(self._loop.watch, self._inotify.fd, self._hear)
            self._loop.call_later(woken * _SECONDS_A_WAKE_UP, listen)


class Followers:
    """Tells readers of news, lends their slots, and keeps output for those who must have all."""

    def __init__(
        self,
        loop: Loop,
        scheduler: Scheduler,
        paths: Paths,
        enclosure: Enclosure,
    ) -> None:
        self._loop = loop
        self._waits = scheduler.waits
        self._paths = paths
        self._enclosure = enclosure
        self._directories = _Directories(loop)
        self._readers: defaultdict[int, set[LogReader]] = defaultdict(set)  # by task or batch
        self._lending: dict[LogReader, ExitStack] = {}
        self._bookmarks: dict[LogReader, Position] = {}
        scheduler.observe(self._observe)
        self._renew_bookmarks()

    @contextmanager
    def follow(self, caller: Caller, reader: LogReader) -> Iterator[None]:
        """Serve a reader that follows. Its tasks are not pruned meanwhile."""
        ids, token = reader.request.ids, reader.request.token
        with ExitStack() as waiting:
            waiting.enter_context(self._enclosure.watch(caller, ids, token, False))
            self._lending[reader] = waiting
            reader.watch = partial(self._watch, reader)
            reader.unwatch = partial(self._unwatch, reader)
            for each in ids:
                self._readers[each].add(reader)
            try:
                yield
            finally:
                for each in set(ids):
                    self._readers[each].remove(reader)
                    if not self._readers[each]:
                        del self._readers[each]
                del self._lending[reader]
                self._directories.forget(reader)
                self._remove_bookmark(reader)

    def stop_lending(self, reader: LogReader) -> None:
        """End the loan of a reader that has read all, but keep its tasks until it hangs up."""
        self._lending[reader].close()
        self._lending[reader].enter_context(self._waits.watch(reader.request.ids))

    def acknowledge(self, reader: LogReader) -> None:
        """Let the runner drop what a lossless reader has been given."""
        position = reader.current
        if position and reader in self._bookmarks and position != self._bookmarks[reader]:
            self._set_bookmark(reader, position)

    def being_relayed(self) -> set[int]:
        """Return the tasks whose output a lossless reader is in the middle of."""
        readers = (each for each in self._lending if each.request.lossless)
        return {each.current.task if each.current else each.request.ids[0] for each in readers}

    def _observe(self, event: Event) -> None:
        if self._readers:
            for key in (event.task.id, event.task.batch or 0):
                for reader in self._readers.get(key, ()):
                    reader.notify(event.task.id)

    def _directory(self, position: Position) -> str:
        return self._paths.output_of_attempt(position.task, position.attempt)

    def _watch(self, reader: LogReader, position: Position) -> None:
        self._directories.watch(self._directory(position), (reader, position.task))
        if reader.request.lossless and reader not in self._bookmarks:
            self._set_bookmark(reader, position)

    def _unwatch(self, reader: LogReader, position: Position) -> None:
        self._directories.unwatch((reader, position.task))
        self._remove_bookmark(reader)
        with suppress(OSError):  # if it printed nothing, these were made only to be watched
            os.rmdir(self._directory(position))
            os.rmdir(self._paths.output_of(position.task))

    def _set_bookmark(self, reader: LogReader, position: Position) -> None:
        self._bookmarks[reader] = position
        output_room.set_bookmark(self._directory(position), *position.cursor[:2])

    def _remove_bookmark(self, reader: LogReader) -> None:
        if position := self._bookmarks.pop(reader, None):
            output_room.remove_bookmark(self._directory(position))

    def _renew_bookmarks(self) -> None:
        for position in self._bookmarks.values():
            output_room.renew_bookmark(self._directory(position))
        self._loop.call_later(output_room.LEASE / 6, self._renew_bookmarks)
