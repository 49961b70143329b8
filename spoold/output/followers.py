"""Waking the commands that follow output. While their tasks print nothing, they cost nothing."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from spoold.config.paths import Paths
from spoold.model.task import Event
from spoold.output import bookmark
from spoold.output.log_reader import LogReader
from spoold.output.stream import make_directory
from spoold.protocol.output import Position
from spoold.system import inotify
from spoold.system.loop import Loop

_NEXT_CHANGE = inotify.MODIFY | inotify.DELETE | inotify.ONESHOT
_SECONDS_A_WAKE_UP = 0.01  # so that any number of followers takes a small part of the daemon's time
_POLL = 0.5  # for a directory that cannot be watched


class _Watches:
    """Notifies readers of the next write in an attempt's directory.

    It holds each inotify watch with its task and its readers. A watch fires once and is then
    forgotten, so a reader asks again each time before it reads.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._watches: dict[int, tuple[int, set[LogReader]]] = {}

    def add(self, directory: str, task: int, reader: LogReader) -> None:
        try:
            make_directory(directory)
            watch = self._inotify.add(directory, _NEXT_CHANGE)
        except OSError:  # the host's limits are reached, or the disk is full
            self._loop.call_later(_POLL, partial(reader.notify, task))
        else:
            _, readers = self._watches.setdefault(watch, (task, set()))
            readers.add(reader)

    def remove(self, reader: LogReader, only_task: int | None = None) -> None:
        for watch, (task, readers) in list(self._watches.items()):
            if only_task in (None, task):
                readers.discard(reader)
            if not readers:
                del self._watches[watch]
                self._inotify.remove(watch)

    @cached_property
    def _inotify(self) -> inotify.Inotify:
        events = inotify.Inotify()
        self._loop.watch(events.fd, self._read_events)
        return events

    def _read_events(self) -> None:
        fired: set[int] = set()
        for watch, mask, _, _ in self._inotify.read():
            fired.update(self._watches if mask & inotify.Q_OVERFLOW else [watch])
        woken = 0
        for watch in fired & self._watches.keys():
            task, readers = self._watches.pop(watch)
            woken += len(readers)
            for reader in readers:
                reader.notify(task)
        if woken:
            self._loop.unwatch(self._inotify.fd)
            resume = partial(self._loop.watch, self._inotify.fd, self._read_events)
            self._loop.call_later(woken * _SECONDS_A_WAKE_UP, resume)


class Followers:
    """Wakes the readers that follow tasks, and keeps output for those that must have all of it.

    It holds the readers by the ids that they asked for. A lossless reader has a bookmark while it
    reads a running attempt, never ahead of what its command has received. The API adds readers
    with `follow`, and the scheduler gives every event to `observe`.
    """

    def __init__(self, loop: Loop, paths: Paths) -> None:
        self._loop = loop
        self._paths = paths
        self._watches = _Watches(loop)
        self._readers: defaultdict[int, set[LogReader]] = defaultdict(set)  # by task or batch
        self._lossless: set[LogReader] = set()
        self._bookmarks: dict[LogReader, Position] = {}
        self._renew_bookmarks()

    @contextmanager
    def follow(self, reader: LogReader) -> Iterator[None]:
        """Serve a reader for as long as the block lasts."""
        ids = set(reader.request.ids)
        reader.watch = partial(self._watch, reader)
        reader.unwatch = partial(self._unwatch, reader)
        for each in ids:
            self._readers[each].add(reader)
        if reader.request.lossless:
            self._lossless.add(reader)
        try:
            yield
        finally:
            for each in ids:
                self._readers[each].remove(reader)
                if not self._readers[each]:
                    del self._readers[each]
            self._lossless.discard(reader)
            self._watches.remove(reader)
            self._remove_bookmark(reader)

    def acknowledge(self, reader: LogReader) -> None:
        """Let the runner drop what a lossless reader has been given."""
        position = reader.current
        if position and reader in self._bookmarks and position != self._bookmarks[reader]:
            self._set_bookmark(reader, position)

    def being_relayed(self) -> set[int]:
        """Return the tasks whose output a lossless reader is in the middle of."""
        readers = self._lossless
        return {each.current.task if each.current else each.request.ids[0] for each in readers}

    def observe(self, event: Event) -> None:
        for key in (event.task.id, event.task.batch or 0):
            for reader in self._readers.get(key, ()):
                reader.notify(event.task.id)

    def _directory(self, position: Position) -> str:
        return self._paths.output_of_attempt(position.task, position.attempt)

    def _watch(self, reader: LogReader, position: Position) -> None:
        self._watches.add(self._directory(position), position.task, reader)
        if reader.request.lossless and reader not in self._bookmarks:
            self._set_bookmark(reader, position)

    def _unwatch(self, reader: LogReader, position: Position) -> None:
        self._watches.remove(reader, position.task)
        self._remove_bookmark(reader)
        with suppress(OSError):  # if it printed nothing, these were made only to be watched
            os.rmdir(self._directory(position))
            os.rmdir(self._paths.output_of(position.task))

    def _set_bookmark(self, reader: LogReader, position: Position) -> None:
        self._bookmarks[reader] = position
        bookmark.write(self._directory(position), position.cursor.stdout, position.cursor.stderr)

    def _remove_bookmark(self, reader: LogReader) -> None:
        if position := self._bookmarks.pop(reader, None):
            bookmark.remove(self._directory(position))

    def _renew_bookmarks(self) -> None:
        for reader, position in self._bookmarks.items():
            self._set_bookmark(reader, position)
        self._loop.call_later(bookmark.LEASE / 6, self._renew_bookmarks)
