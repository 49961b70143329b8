"""Where the code of one spool runs: on the loop, or on a thread if the spool's mount may hang."""

import threading
from collections.abc import Callable, Collection, Hashable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial

from spoold.system import mounts
from spoold.system.io_thread import IoThread
from spoold.system.loop import Coroutine, Flag, Loop, Steps, T


class Rounds:
    """The flags of a coroutine that works in rounds, so that others can ask and wait for one."""

    def __init__(self) -> None:
        self.is_due = Flag()
        self.current, self.next = Flag(), Flag()  # each is set when that round is over

    def begin(self) -> None:
        self.is_due.clear()
        self.current, self.next = self.next, Flag()

    def close(self) -> None:
        """Let everyone go on, since no round will end any more."""
        self.current.set()
        self.next.set()


class Worker:
    """Runs all code that touches the files of one queue, one piece at a time and in order.

    It is the same code either way. For a local disk it is simply called. For a mount that has a
    server it runs in an `IoThread`, so the loop goes on during each call on a file. The loop may
    then read a spool's memory, note events and set timers, but gives anything else to `run`.
    """

    def __init__(self, loop: Loop, thread: IoThread, mount_ids: set[int]) -> None:
        """`mount_ids` are the mounts with a server that the queue's directories lie on."""
        self.mount_ids = mount_ids
        self.is_threaded = bool(mount_ids)
        self.is_retired = False
        self._loop = loop
        self._thread = thread
        self._local: set[str] = set()  # the directories that `can_reach` has found local
        self._queued: set[Hashable] = set()  # what `run` has been given, and has not begun
        self._drivers: dict[Coroutine, Coroutine] = {}

    @property
    def is_inline(self) -> bool:
        """Tell whether the caller may touch the queue's files itself, even in a transaction."""
        return not self.is_threaded and threading.current_thread() is threading.main_thread()

    def can_reach(self, directories: Collection[str]) -> bool:
        """Tell whether the present piece may touch these, which an earlier config may have named.

        If not, every later piece runs on the thread, and may.
        """
        if self.is_threaded or self._local.issuperset(directories):
            return True
        self.is_threaded = mounts.may_hang(*directories)
        self._local = set(directories)
        return not self.is_threaded

    def run(self, function: Callable[..., object], *arguments: Hashable) -> None:
        """Call a function, now if that is safe and else soon. Equal calls that wait are one."""
        if self.is_inline:
            function(*arguments)
        elif (function, arguments) not in self._queued:
            self._queued.add((function, arguments))
            self._loop.begin(self._run_queued(function, arguments))

    def call(self, function: Callable[[], T], patience: float | None = None) -> Steps[T | None]:
        """Return a function's value, or None once this is retired. See `IoThread.call`."""
        if not self.is_threaded:
            return self._unless_retired(function)
        return (yield from self._thread.call(partial(self._unless_retired, function), patience))

    def wait_for(self, condition: Callable[[], object], patience: float) -> Coroutine:
        """Wait for what the spool's code brings about, or raise TimeoutError if that is stalled."""
        if self.is_threaded:
            yield from self._thread.wait_for(condition, patience)
        elif not condition():
            yield condition

    def begin(self, coroutine: Coroutine) -> None:
        self._drivers[coroutine] = self._drive(coroutine)
        self._loop.begin(self._drivers[coroutine])

    def abandon(self, coroutine: Coroutine) -> None:
        """End a coroutine. Only the spool's own code calls this, so it is between two pieces."""
        if driver := self._drivers.pop(coroutine, None):
            self._loop.abandon(driver)
            coroutine.close()

    def retire(self, close: Callable[[], object]) -> None:
        """Run nothing more but `close`, so that another worker can take over at once.

        A piece that waits for its mount ends there, as if the daemon had crashed.
        """
        self.is_retired = True
        if self.is_threaded:
            self._thread.cancel(then=close)
        else:
            close()

    def _run_queued(
        self, function: Callable[..., object], arguments: tuple[Hashable, ...]
    ) -> Coroutine:
        def dequeue_and_call() -> None:
            self._queued.remove((function, arguments))
            function(*arguments)

        if not self.is_threaded:
            yield None  # the caller is on another spool's thread
        yield from self.call(dequeue_and_call)

    def _drive(self, coroutine: Coroutine) -> Coroutine:
        """Run the pieces of a coroutine, which never ends by itself."""
        while not self.is_retired:
            condition = yield from self.call(partial(next, coroutine, None))
            yield condition

    def _unless_retired(self, function: Callable[[], T]) -> T | None:
        with suppress(CancelledError):
            return None if self.is_retired else function()
        return None
