"""Ending process trees: TERM, and KILL for what outlasts its grace."""

import signal
import time
from collections.abc import Callable

from spoold.loop import Callback, Loop
from spoold.process.tree import Process, send

_FIRST_LOOK, _SLOWEST_LOOK = 0.005, 0.2
_UNKILLABLE_AFTER = 5.0  # another user's process, or one that is stuck in the kernel


class Ending:
    def __init__(
        self,
        loop: Loop,
        candidates: Callable[[], list[Process]],
        is_root: Callable[[Process], bool],
        grace: float,
        over: Callback = lambda: None,
    ) -> None:
        """End the roots among the candidates, which list parents first, and all below them."""
        self.is_over = False
        self._loop = loop
        self._candidates = candidates
        self._is_root = is_root
        self._over = over
        self._deadline = time.monotonic() + grace
        self._known: dict[int, int] = {}  # pid and start time, since an orphan loses its parent
        self._warned: set[int] = set()
        self._warn(self._find())
        loop.call_later(_FIRST_LOOK, lambda: self._look(_FIRST_LOOK))

    def kill(self) -> None:
        self._deadline = min(self._deadline, time.monotonic())

    def _look(self, pause: float) -> None:
        left, overdue = self._find(), time.monotonic() - self._deadline
        if overdue >= 0:
            send(left, signal.SIGKILL)
        else:
            # A newcomer with a live parent is clearing up for it. An orphan was forked too late
            # for the first look.
            self._warn([p for p in left if p.parent not in self._known])
        if left and overdue < _UNKILLABLE_AFTER:
            self._loop.call_later(pause, lambda: self._look(min(2 * pause, _SLOWEST_LOOK)))
        else:
            self.is_over = True
            self._over()

    def _warn(self, processes: list[Process]) -> None:
        fresh = [process for process in processes if process.pid not in self._warned]
        self._warned.update(process.pid for process in fresh)
        send(fresh, signal.SIGTERM)
        send(fresh, signal.SIGCONT)

    def _find(self) -> list[Process]:
        found: dict[int, Process] = {}
        for p in self._candidates():
            if p.parent in found or self._known.get(p.pid) == p.started or self._is_root(p):
                found[p.pid] = p
        self._known = {pid: process.started for pid, process in found.items()}
        return list(found.values())
