"""Calls on files that may take any time, as on a mount whose server is gone.

Such a call cannot be interrupted or given a time limit. So a thread makes it, and nothing waits
for that thread: not the loop, and not the exit of the process, as it would for an executor.
"""

import errno
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from functools import wraps
from typing import Any, ParamSpec

from spoold.reporting.health import Health
from spoold.system.loop import Coroutine, Flag, Loop, Steps, T, Timer

P = ParamSpec("P")

STALLED = 10.0  # a call that has had no answer for this long is a trouble

_LINGER = 0.0005  # the loop waits this long for an answer, since most come sooner than a turn ends
_LONGEST_PAUSE = 0.01  # and goes on with other work after this long in all
_RETRY = 1.0


class _Current(threading.local):
    owner: "IoThread | None" = None  # set while this thread runs in the place of the loop


_current = _Current()


def blocking(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that may wait for a file system, and uses none of the daemon's state.

    Within `IoThread.call`, the loop goes on while it runs. Anywhere else it is a plain call.
    """

    @wraps(function)
    def marked(*args: P.args, **kwargs: P.kwargs) -> T:
        if not (owner := _current.owner):
            return function(*args, **kwargs)
        owner.release_loop()
        try:
            return function(*args, **kwargs)
        finally:
            owner.acquire_loop()
            owner.raise_if_cancelled()

    return marked


def is_current() -> bool:
    """Tell whether the caller runs within `IoThread.call`, and so may make any `blocking` call."""
    return _current.owner is not None


def run_for(seconds: float, functions: Iterable[Callable[[], object]]) -> None:
    """Call each function on a thread of its own, and block until all have ended or time is up."""
    threads = [threading.Thread(target=function, daemon=True) for function in functions]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(deadline - time.monotonic())


class IoThread:
    """Runs functions for the loop, one at a time and in order, each on a thread.

    It holds the functions that are yet to end, and needs no closing. The thread and the loop take
    turns: the loop stands still while the function runs, and goes on while that is in a `blocking`
    call. So the function may use the daemon's state with no lock, as a coroutine does, and each
    `blocking` call is like a `yield`. Like a `yield`, it must not lie within a transaction.
    """

    def __init__(
        self, loop: Loop, health: Health | None = None, place: str = "", queue: str | None = None
    ) -> None:
        """With `health`, a stall is a trouble that names `place`.

        With `queue`, it is that queue's one trouble, whatever else is wrong there, and an alert.
        """
        self._loop = loop
        self._health = health
        self._place = place
        self._queue = queue
        self._subject = f'queue "{queue}"' if queue else f"access to {place}"
        self._jobs: deque[tuple[Callable[[], Any], Future[Any], Flag]] = deque()
        self._has_answer = threading.Event()  # the thread wants its turn
        self._threads_turn, self._loops_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._answered_at = 0.0
        self._stall_timer: Timer | None = None
        self._is_reported = False
        self._cancelled: Future[Any] | None = None  # that of the function which is to go no further

    def do(self, work: Callable[[], T], patience: float | None = None) -> Steps[T]:
        """Call `work`, which uses none of the daemon's state. Return its value or raise its error.

        With `patience`, raise TimeoutError once this or an earlier call has taken so many seconds.
        The work may then still be done later.
        """
        return self.call(blocking(work), patience)

    def call(self, function: Callable[[], T], patience: float | None = None) -> Steps[T]:
        """Like `do`, for a function that uses the daemon's state between its `blocking` calls."""
        if patience is not None:
            self._require_answer(patience)
        future, is_done = self._add(function)
        if patience is None:
            yield is_done
        else:
            yield from self.wait_for(is_done, patience)
        return future.result()

    def wait_for(self, condition: Callable[[], object], patience: float) -> Coroutine:
        """Wait for a condition, or raise TimeoutError once a call has taken `patience` seconds."""
        while not condition():
            self._require_answer(patience)
            is_late = self._loop.after(patience - self._stalled_for())
            yield lambda: condition() or is_late()  # noqa: B023

    def cancel(self, then: Callable[[], object]) -> None:
        """Have the `blocking` call that is under way raise CancelledError once it returns.

        Its stall is no trouble from now on. `then` is called last, and any error of it is ignored.
        """
        self._cancelled = self._jobs[0][1] if self._jobs else None
        self._end_trouble()
        self._health = None
        self._add(then)

    def release_loop(self) -> None:
        """Let the loop go on. Only the thread calls this."""
        _current.owner = None
        self._loops_turn.release()

    def acquire_loop(self) -> None:
        """Wait until the loop stands still. Only the thread calls this."""
        self._has_answer.set()
        self._loop.wake()
        self._threads_turn.acquire()
        _current.owner = self

    def raise_if_cancelled(self) -> None:
        """Only the thread calls this. It raises once, so that the function can still clean up."""
        if self._cancelled is self._jobs[0][1]:
            self._cancelled = None
            raise CancelledError

    def _add(self, function: Callable[[], T]) -> tuple[Future[T], Flag]:
        future: Future[T] = Future()
        self._jobs.append((function, future, is_done := Flag()))
        if len(self._jobs) == 1:
            self._answered_at = time.monotonic()
            self._loop.begin(self._serve())
        return future, is_done

    def _serve(self) -> Coroutine:
        yield None  # the caller may be in a transaction, or on another thread
        self._watch()
        while self._jobs:
            function, future, is_done = self._jobs[0]
            try:
                threading.Thread(target=self._run, args=(function, future), daemon=True).start()
            except RuntimeError:  # the limit on processes is reached
                yield self._loop.after(_RETRY)
                continue
            while not future.done():
                yield self._has_answer.is_set
                self._give_turns(future)
            self._jobs.popleft()
            is_done.set()
        if self._stall_timer:
            self._stall_timer.cancel()

    def _run(self, function: Callable[[], T], future: Future[T]) -> None:
        self.acquire_loop()
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        self.release_loop()

    def _give_turns(self, future: Future[Any]) -> None:
        end = time.monotonic() + _LONGEST_PAUSE
        while not future.done() and time.monotonic() < end and self._has_answer.wait(_LINGER):
            self._has_answer.clear()
            self._end_trouble()
            self._threads_turn.release()
            self._loops_turn.acquire()
            self._answered_at = time.monotonic()

    def _require_answer(self, patience: float) -> None:
        if self._stalled_for() >= patience:
            self._report(is_alert=False)
            raise TimeoutError(errno.ETIMEDOUT, "it does not answer", self._place)

    def _stalled_for(self) -> float:
        """Return how long the present call has had no answer."""
        is_waiting = self._jobs and not self._has_answer.is_set()
        return time.monotonic() - self._answered_at if is_waiting else 0

    def _watch(self) -> None:
        if (left := STALLED - self._stalled_for()) <= 0:
            self._report(is_alert=True)
        if self._health:
            self._stall_timer = self._loop.call_later(max(left, _RETRY), self._watch)

    def _report(self, *, is_alert: bool) -> None:
        if self._health:
            self._is_reported = True
            message = f"{self._place} does not answer. Check its mount. Its work waits for it."
            self._health.report(self._subject, message, queue=self._queue if is_alert else None)

    def _end_trouble(self) -> None:
        if self._health and self._is_reported:
            self._is_reported = False
            self._health.clear(self._subject)
