"""One queue's directory. Events are hints; the directory is the truth, and is scanned again."""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.health import Health
from spoold.intake import claim, directory, taking, tidying
from spoold.intake.claim import Busy, Folder, Held
from spoold.intake.settling import PendingFile, Settling
from spoold.intake.taking import IntakeContext, SpoolDir
from spoold.intake.watch import NO_WATCH, Watch
from spoold.loop import Coroutine, Loop, Timer
from spoold.store import claims
from spoold.store.database import Unavailable

_RESCAN = 3.0
_SCAN_SHARE = 0.02  # of the time, at most, however many files are left alone
_SCAN_PIECE = 500
_GROUP, _GROUP_BYTES = 256, 1 << 20
_AFTER_TROUBLE = 1.0
_TROUBLE_LASTS = _RESCAN + 1


class Spool:
    """Lasts as long as its path leads to the same, safe directory."""

    def __init__(self, loop: Loop, queue: Queue, fd: int, context: IntakeContext, health: Health):
        self.settling = Settling(loop)
        self.is_open = True
        self._loop = loop
        self._context = context
        self._db = context.acceptor.db
        self._health = health
        prefix = f"{directory.CLAIM_PREFIX}{claims.state_id(self._db)}-"
        self._spool_dir = SpoolDir(queue, fd, claim.leases_work(fd), prefix, self.settling, {})
        self._watch: Watch | None = None
        self._rescan_due = True
        self._rescan_timer: Timer | None = None
        self._start_watch()
        self._coroutines = [self._keep_scanning(), self._keep_listening(), self._keep_taking()]
        for coroutine in self._coroutines:
            loop.begin(coroutine)

    @property
    def queue(self) -> Queue:
        return self._spool_dir.queue

    def is_at(self, fd: int) -> bool:
        return os.path.sameopenfile(fd, self._spool_dir.fd)

    def reconfigure(self, queue: Queue) -> None:
        self._spool_dir = self._spool_dir._replace(queue=queue)

    def stop_taking(self) -> None:
        self._loop.abandon(self._coroutines[-1])

    def close(self) -> None:
        self.is_open = False
        for coroutine in self._coroutines:
            self._loop.abandon(coroutine)
        if self._watch:
            self._watch.stop()
        self.settling.clear()
        for folder in self._spool_dir.folders.values():
            folder.close()
        os.close(self._spool_dir.fd)
        self._health.clear(f"watching {self.queue.spool}")

    def notice(self, names: Iterable[str]) -> None:
        """Look for these now, without waiting for a hint."""
        unseen = [name for name in names if not self.settling.find("", name)]
        self.settling.wait([*filter(None, map(self._see, unseen))], self.queue.settle)

    def scan(self, *, thorough: bool = False) -> Generator[None, None, dict[str, str]]:
        """Notice every drop. Returns the files that are left alone, and why.

        With `thorough`, an empty file is a drop while its writer has it open, as in `curl > job`.
        """
        left_alone: dict[str, str] = {}
        found: list[PendingFile] = []
        fd = os.open(".", os.O_RDONLY, dir_fd=self._spool_dir.fd)  # scans may overlap
        try:
            with os.scandir(fd) as entries:
                for number, entry in enumerate(entries, 1):
                    self._scan_entry(entry.name, found, left_alone)
                    if not number % _SCAN_PIECE:
                        yield
                        if not self.is_open:
                            break
            if thorough and self.is_open:
                found += self._awaiting_first_byte(left_alone)
        finally:
            os.close(fd)
            # All together, or the order in which they are taken would be the directory's.
            if self.is_open:
                self.settling.wait([each for each in found if not each.turn], self.queue.settle)
        return left_alone

    def _scan_entry(self, name: str, found: list[PendingFile], left_alone: dict[str, str]) -> None:
        if name.startswith(self._spool_dir.prefix) and name not in self._spool_dir.folders:
            with suppress(OSError):  # then it is not ours
                self._spool_dir.folders[name] = Folder(self._spool_dir.fd, name)
                self._tidy([self._spool_dir.folders[name]])
        elif not self.settling.find("", name):
            seen = directory.look(self._spool_dir.fd, name)
            if isinstance(seen, str):
                left_alone[name] = seen
            elif seen:
                found.append(self.settling.see("", name, seen))

    def _awaiting_first_byte(self, left_alone: dict[str, str]) -> Iterator[PendingFile]:
        empty = [name for name, why in left_alone.items() if why == directory.EMPTY]
        for name in empty[:_SCAN_PIECE]:
            with suppress(OSError):
                try:
                    Held(self._spool_dir.fd, name, self._spool_dir.leases_work).close()
                except Busy:
                    del left_alone[name]
                    yield self.settling.see("", name, os.lstat(name, dir_fd=self._spool_dir.fd))

    def _see(self, name: str) -> PendingFile | None:
        seen = directory.look(self._spool_dir.fd, name)
        return self.settling.see("", name, seen) if isinstance(seen, os.stat_result) else None

    def _start_watch(self) -> None:
        subject = f"watching {self.queue.spool}"
        try:
            watch = Watch(self._loop, self.queue.spool)
            watch.start()
        except OSError as error:
            self._health.report(subject, f"{error.strerror}. {NO_WATCH}")
        else:
            self._watch = watch
            self._health.clear(subject)

    def _keep_scanning(self) -> Coroutine:
        while True:
            self._rescan_due, began = False, time.process_time()
            if self._watch:
                self._watch.overflowed = False
            else:
                self._start_watch()
            try:
                yield from self.scan()
                self._tidy(self._spool_dir.folders.values())
            except (OSError, Unavailable) as error:
                self._report(error)
            if self._rescan_timer:
                self._rescan_timer.cancel()
            pause = max(_RESCAN, (time.process_time() - began) / _SCAN_SHARE)
            self._rescan_timer = self._loop.call_later(min(pause, 10), self._ask_for_rescan)
            yield lambda: self._rescan_due or (self._watch and self._watch.overflowed)

    def _ask_for_rescan(self) -> None:
        self._rescan_due = True

    def _keep_listening(self) -> Coroutine:
        while True:
            yield lambda: self._watch and self._watch.hints
            assert self._watch
            writes: dict[str, int] = {}
            while self._watch.hints and len(writes) < _SCAN_PIECE:
                name, written = self._watch.hints.popleft()
                writes[name] = writes.get(name, 0) + written
            seen = [*filter(None, map(self._see, writes))]
            for pending_file in seen:
                pending_file.writes += writes[pending_file.name]
            self.settling.wait(seen, self.queue.settle)

    def _keep_taking(self) -> Coroutine:
        most = min(_GROUP, os.sysconf("SC_OPEN_MAX") // 4)  # each is held open
        while True:
            yield self.settling.next_ripe
            if not (group := self.settling.take_ripe(most, _GROUP_BYTES)):
                continue
            try:
                directory.require_closed(self.queue, os.fstat(self._spool_dir.fd))
                yield from taking.take(group, self._spool_dir, self._context)
            except (OSError, Unavailable, BadConfig) as error:
                self._report(error)
                self.settling.wait(group, _AFTER_TROUBLE)
                yield self._loop.after(_AFTER_TROUBLE)
            else:
                yield None  # let the tasks start first
                self._tidy(self._spool_dir.folders.values())

    def _tidy(self, folders: Iterable[Folder]) -> None:
        for folder in list(folders):
            try:
                tidying.tidy(folder, self._spool_dir, self._db)
            except (OSError, Unavailable) as error:
                self._report(error)

    def _report(self, error: Exception) -> None:
        what = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        if isinstance(error, PermissionError):
            what = f"{error.filename}: {what}"
        message = f"{what} Dropped files are kept, and tried again."
        self._health.report(f'the spool of queue "{self.queue.name}"', message, _TROUBLE_LASTS)
