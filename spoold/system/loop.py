"""A small event loop whose owner drives it a turn at a time.

The owner acts once on all that a turn brought, which is how the daemon gets one commit for many
events. asyncio has no such point, and importing it takes longer than a whole `spoold status`.
"""

import heapq
import os
import select
import signal
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from math import inf
from typing import TypeVar

T = TypeVar("T")
Callback = Callable[[], object]

# Long work, cut into pieces so that it holds up nothing else. A bare `yield` goes on in the next
# turn. `yield flag` goes on once the Flag is set, and costs nothing until then. `yield condition`
# goes on once that function returns true, and costs a call of it in each turn.
Coroutine = Generator[Callable[[], object] | None, None, None]
# A part of a coroutine that has a value: `value = yield from steps`.
Steps = Generator[Callable[[], object] | None, None, T]

_LONGEST_SLEEP = 86400.0  # epoll counts milliseconds in 32 bits


class Timer:
    """A callback that is due at a time on the monotonic clock."""

    def __init__(self, due: float, callback: Callback) -> None:
        self.due = due
        self.callback: Callback | None = callback

    def __lt__(self, other: "Timer") -> bool:
        return self.due < other.due

    @property
    def left(self) -> float:
        return self.due - time.monotonic()

    def cancel(self) -> None:
        self.callback = None


class Flag:
    """A condition that wakes the coroutines which wait for it. It stays set until it is cleared."""

    def __init__(self) -> None:
        self._is_set = False
        self.sleepers: dict[Coroutine, Loop] = {}

    def __call__(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        while self.sleepers:
            coroutine, loop = self.sleepers.popitem()
            loop.resume(coroutine)

    def clear(self) -> None:
        self._is_set = False


class Loop:
    """Calls back for descriptors, timers and signals, and drives coroutines.

    Each unfinished coroutine is either in `_coroutines`, with a condition that each turn tests, or
    in `_asleep`, with the flag that will wake it. Its owner calls `turn` again and again.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callback | None] = {}  # both have each watched descriptor
        self._writers: dict[int, Callback | None] = {}
        self._timers: list[Timer] = []
        self._coroutines: dict[Coroutine, Callable[[], object] | None] = {}
        self._asleep: dict[Coroutine, Flag] = {}
        self._signals: dict[int, Callback] = {}
        self._signalled = False
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._woken, self._read_wake_ups)

    def watch(self, fd: int, readable: Callback | None, writable: Callback | None = None) -> None:
        """Call back while `fd` is ready. A callback must bear being called when it is not."""
        mask = (select.EPOLLIN if readable else 0) | (select.EPOLLOUT if writable else 0)
        (self._epoll.modify if fd in self._readers else self._epoll.register)(fd, mask)
        self._readers[fd], self._writers[fd] = readable, writable

    def unwatch(self, fd: int) -> None:
        if fd in self._readers:
            del self._readers[fd], self._writers[fd]
            self._epoll.unregister(fd)

    def call_later(self, delay: float, callback: Callback) -> Timer:
        timer = Timer(time.monotonic() + delay, callback)
        heapq.heappush(self._timers, timer)
        return timer

    def after(self, delay: float) -> Flag:
        """Return a flag that is set after `delay` seconds, for a coroutine to yield."""
        flag = Flag()
        self.call_later(delay, flag.set)
        return flag

    def sleep(self, delay: float, wake: Flag) -> Steps[None]:
        """Wait until a flag is set, which happens by itself after `delay`, unless that is `inf`."""
        timer = self.call_later(delay, wake.set) if delay < inf else None
        yield wake
        if timer:
            timer.cancel()

    def on_signal(self, number: int, callback: Callback) -> None:
        """Call back within a turn, so never in the middle of other code."""
        self._signals[number] = callback
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(number, lambda *_: setattr(self, "_signalled", True))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])

    def wake(self) -> None:
        """End the current or the next sleep. The only method that other threads may call."""
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def begin(self, coroutine: Coroutine) -> None:
        """Do the first piece now, and the rest in later turns."""
        try:
            condition = next(coroutine)
        except StopIteration:
            self._coroutines.pop(coroutine, None)
            return
        if isinstance(condition, Flag) and not condition():
            self._coroutines.pop(coroutine, None)
            self._asleep[coroutine] = condition
            condition.sleepers[coroutine] = self
        else:
            self._coroutines[coroutine] = condition

    def resume(self, coroutine: Coroutine) -> None:
        """Let a coroutine whose flag was set go on in the next turn."""
        del self._asleep[coroutine]
        self._coroutines[coroutine] = None

    def abandon(self, coroutine: Coroutine) -> None:
        self._coroutines.pop(coroutine, None)
        if flag := self._asleep.pop(coroutine, None):
            del flag.sleepers[coroutine]
        coroutine.close()

    def turn(self, timeout: float = _LONGEST_SLEEP) -> None:
        """Sleep until something happens, but no longer than `timeout`, and deal with it."""
        due = [each for each, ready in self._coroutines.items() if ready is None or ready()]
        timeout = 0 if due else min(timeout, self._until_next_timer(), _LONGEST_SLEEP)
        for fd, events in self._epoll.poll(max(timeout, 0)):
            # Each is looked up at the last moment: an earlier one may have closed the descriptor.
            if events != select.EPOLLOUT and (readable := self._readers.get(fd)):
                readable()
            if events != select.EPOLLIN and (writable := self._writers.get(fd)):
                writable()
        if self._signalled:  # a signal came after the poll: handle it in this same turn
            self._read_wake_ups()
        self._run_timers()
        for coroutine in due:
            if coroutine in self._coroutines:
                self.begin(coroutine)

    def run(self, steps: Steps[T]) -> T:
        """Turn until these steps are done, and return their value. No turn may be under way."""
        values: list[T] = []

        def collect() -> Coroutine:
            values.append((yield from steps))

        self.begin(collect())
        while not values:
            self.turn()
        return values[0]

    def close(self) -> None:
        self._epoll.close()
        os.close(self._woken)
        os.close(self._waker)

    def _until_next_timer(self) -> float:
        while self._timers and self._timers[0].callback is None:
            heapq.heappop(self._timers)
        return self._timers[0].left if self._timers else _LONGEST_SLEEP

    def _run_timers(self) -> None:
        now = time.monotonic()
        while self._timers and self._timers[0].due <= now:
            if callback := heapq.heappop(self._timers).callback:
                callback()

    def _read_wake_ups(self) -> None:
        self._signalled = False
        try:
            numbers = os.read(self._woken, 4096)
        except BlockingIOError:
            return
        for number in numbers:
            if callback := self._signals.get(number):
                callback()
