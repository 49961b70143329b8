"""Ending a tree of processes: TERM, and KILL for whatever outlasts its grace."""

import signal
import time
from collections.abc import Callable
from functools import partial

from spoold.process.tree import Process, send
from spoold.system.loop import Callback, Loop

UNKILLABLE_AFTER = 5.0  # it is another user's process, or is stuck in the kernel

_FIRST_LOOK, _SLOWEST_LOOK = 0.005, 0.2


class Ending:
    """One such ending. It looks for the processes again and again, since they may still fork.

    It holds those found by the last look. Each gets TERM at most once, and all get KILL at each
    look after the deadline. It runs on the loop from the moment that it is made.
    """

    def __init__(
        self,
        loop: Loop,
        candidates: Callable[[], list[Process]],
        is_root: Callable[[Process], bool],
        grace: float,
        over: Callback = lambda: None,
    ) -> None:
        """End the roots among the candidates, which list parents first, and all below them.

        `over` is called once they are gone, or once it is plain that some will not go.
        """
        self.is_over = False
        self.survivors: list[Process] = []
        self._loop = loop
        self._candidates = candidates
        self._is_root = is_root
        self._over = over
        self._deadline = time.monotonic() + grace
        self._killed_at: float | None = None
        self._known: dict[int, int] = {}  # pid and start time, since an orphan loses its parent
        self._terminated: set[int] = set()
        self._terminate(self._find())
        self._timer = loop.call_later(_FIRST_LOOK, partial(self._look, _FIRST_LOOK))

    def kill(self) -> None:
        """Cut the grace short."""
        self._deadline = min(self._deadline, time.monotonic())

    def abandon(self) -> None:
        """Signal nothing more, and do not call back."""
        self._timer.cancel()

    def _look(self, pause: float) -> None:
        left, now = self._find(), time.monotonic()
        if now >= self._deadline:
            send(left, signal.SIGKILL)
            self._killed_at = self._killed_at or now
        else:
            # A new child of a live parent may be its clean-up, and is spared. A new orphan is not.
            self._terminate([p for p in left if p.parent not in self._known])
        is_hopeless = self._killed_at and now - self._killed_at >= UNKILLABLE_AFTER
        if left and not is_hopeless:
            again = partial(self._look, min(2 * pause, _SLOWEST_LOOK))
            self._timer = self._loop.call_later(pause, again)
        else:
            self.is_over, self.survivors = True, left
            self._over()

    def _terminate(self, processes: list[Process]) -> None:
        fresh = [process for process in processes if process.pid not in self._terminated]
        self._terminated.update(process.pid for process in fresh)
        send(fresh, signal.SIGTERM, signal.SIGCONT)  # a stopped process cannot act on TERM

    def _find(self) -> list[Process]:
        found: dict[int, Process] = {}
        for p in self._candidates():
            if p.parent in found or self._known.get(p.pid) == p.started or self._is_root(p):
                found[p.pid] = p
        self._known = {pid: process.started for pid, process in found.items()}
        return list(found.values())
