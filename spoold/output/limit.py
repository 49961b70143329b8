"""Keeping all output together within max_output_total, and watching the room on the disk.

Runners bound what running attempts keep. This removes the output of attempts that have ended.
"""

import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from spoold.config.file import DEFAULT_QUEUE, Config
from spoold.config.paths import Paths
from spoold.model.task import Event, State
from spoold.output import room, stream
from spoold.protocol.reports import StoredOutput
from spoold.reporting.health import Health
from spoold.reporting.text import size
from spoold.store import outputs, tasks
from spoold.store.database import Database, Unavailable
from spoold.system.loop import Coroutine, Flag, Loop

_REST = 1.0
_REST_WHILE_GROWING = 0.2
_STALE_CLAIM = 30.0  # seconds without renewal, after which its runner is taken to be dead
_DISK = "the disk of the state"
_CLAIM = re.compile(r"[0-9]+-([0-9]+)-([0-9]+)\.[0-9]+")


def usage(db: Database, paths: Paths, config: Config) -> StoredOutput:
    """Return the bytes of all output, that of running attempts included, and the limit on them."""
    used = outputs.total(db) + sum(room.claims(paths.state).values())
    limit = config.max_output_total
    with suppress(OSError):
        limit = limit or room.disk_room(paths.state).default_total
    return StoredOutput(used, limit or 0)


def remove_output(db: Database, paths: Paths, attempts: list[tuple[int, int]], by: str) -> None:
    """Remove what attempts printed and keep what they saved. It works on a full disk."""
    db.require_same_files()
    for task, number in attempts:
        directory = paths.output_of_attempt(task, number)
        with suppress(OSError):
            for entry in stream.files(directory):
                os.unlink(entry.path)
            os.rmdir(directory)

    def record() -> None:
        for task, number in attempts:
            outputs.mark_removed(db, task, number, by)

    db.commit_even_if_full(record)


class OutputLimit:
    """Records the size of each attempt's output, and removes some when there is too much.

    The sizes of ended attempts are in the store, and it holds those that running ones claim. It
    works by itself in the loop, and the scheduler calls `count` at the end of each attempt. Output
    that a `submit --wait` is still relaying is never removed.
    """

    def __init__(
        self,
        loop: Loop,
        db: Database,
        paths: Paths,
        health: Health,
        config: Callable[[], Config],
        being_relayed: Callable[[], Collection[int]],
    ) -> None:
        self._loop = loop
        self._db = db
        self._paths = paths
        self._health = health
        self._config = config
        self._being_relayed = being_relayed
        self._published: Config | None = None
        self._limit = stream.EVERYTHING
        self._growing: dict[int, int] = {}  # what each running task kept at the last look
        self._wake_up = Flag()
        loop.begin(self._keep_within_limit())

    def count(self, event: Event) -> None:
        result, task = event.result, event.task
        if result and result.printed and task.kind not in ("borrowed", "hook"):
            self._measure(task.id, task.attempts)
            self._growing.pop(task.id, None)
            if self._excess() > 0:
                self._wake_up.set()

    def _excess(self) -> int:
        growing = min(sum(self._growing.values()), room.running_part(self._limit))
        return outputs.total(self._db) + growing - self._limit

    def _measure(self, task: int, number: int) -> None:
        directory = self._paths.output_of_attempt(task, number)
        length = 0
        with suppress(OSError):
            if found := [entry.stat() for entry in stream.files(directory)]:
                length = sum(max(each.st_size, each.st_blocks * 512) for each in found)
                length += os.stat(directory).st_blocks * 512
        outputs.save(self._db, task, number, length)

    def _keep_within_limit(self) -> Coroutine:
        while True:
            self._wake_up.clear()
            with suppress(Unavailable, OSError):  # the dispatcher reports the state's troubles
                self._db.require_same_files()
                self._look_at_disk()
                self._look_at_claims()
                yield from self._evict()
                while piece := outputs.unmeasured(self._db):  # as after an upgrade from format 1
                    with self._db.transaction():
                        for each in piece:
                            self._measure(*each)
                    yield from self._evict()
                    yield self._loop.after(0.01)
            rest = _REST_WHILE_GROWING if self._growing else _REST
            timer = self._loop.call_later(rest, self._wake_up.set)
            yield self._wake_up
            timer.cancel()

    def _look_at_disk(self) -> None:
        config = self._config()
        disk = room.disk_room(self._paths.state)
        self._limit = config.max_output_total or disk.default_total
        if disk.is_full:
            advice = "Make room, or run `spoold prune`."
            lack = f"less than {size(disk.least_free)} or few inodes are free"
            message = f"{lack}, so no output is kept. {advice}"
            self._health.report(_DISK, message, queue=DEFAULT_QUEUE)
        else:
            self._health.clear(_DISK)
            self._db.keep_reserve()
        if config is not self._published:
            with suppress(OSError):
                room.publish_total(self._paths.state, config.max_output_total)
                self._published = config

    def _look_at_claims(self) -> None:
        """Add up the claims. That of an ended attempt is from a detached or killed process."""
        self._growing = {}
        for name, length in room.claims(self._paths.state).items():
            if match := _CLAIM.fullmatch(name):  # any other is a hook's
                task_id, number = map(int, match.groups())
                task = tasks.get(self._db, task_id)
                if task and task.state == State.RUNNING and task.attempts == number:
                    self._growing[task_id] = length
                    continue
                with self._db.transaction():
                    self._measure(task_id, number)
            path = f"{room.claims_directory(self._paths.state)}/{name}"
            with suppress(OSError):
                if abs(time.time() - os.stat(path).st_mtime) > _STALE_CLAIM:
                    os.unlink(path)

    def _evict(self) -> Coroutine:
        while (excess := self._excess()) > 0:
            spared = self._being_relayed()
            chosen = []
            for task, number, length in outputs.first_to_go(self._db, len(spared)):
                if excess > 0 and task not in spared:
                    chosen.append((task, number))
                    excess -= length
            if not chosen:
                return
            remove_output(self._db, self._paths, chosen, "max_output_total")
            yield None
