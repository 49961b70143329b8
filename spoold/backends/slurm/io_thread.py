"""File work on a thread, since a shared directory may take any time to answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from spoold.health import Health
from spoold.loop import Loop, Steps, T, Timer

_SLOW = 10.0


class IoThread:
    """Does work in order. An executor would not do: the daemon could not exit while it hangs."""

    def __init__(self, loop: Loop, health: Health, directory: str) -> None:
        self._loop = loop
        self._health = health
        self._subject = f"access to {directory}"
        self._work: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._waiting = 0
        self._alarm: Timer | None = None
        threading.Thread(target=self._serve, daemon=True).start()

    def do(self, work: Callable[[], T]) -> Steps[T]:
        """Have the thread call `work`, and return its value or raise its error."""
        future: Future[T] = Future()
        self._work.put((work, future))
        self._waiting += 1
        self._alarm = self._alarm or self._loop.call_later(_SLOW, self._complain)
        yield future.done
        self._waiting -= 1
        self._note_progress()
        return future.result()

    def _note_progress(self) -> None:
        """Start the alarm anew: a long backlog is no trouble while it moves."""
        self._health.clear(self._subject)
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._loop.call_later(_SLOW, self._complain) if self._waiting else None

    def _complain(self) -> None:
        self._health.report(self._subject, "it is slow to answer. Its tasks wait for it.")

    def _serve(self) -> None:
        while True:
            self._carry_out(*self._work.get())
            self._loop.wake()

    @staticmethod
    def _carry_out(work: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
