"""A line on stderr that says how far the work has come."""

import os
import time
from collections.abc import Callable

from spoold.fanout.outlet import STDERR
from spoold.fanout.pool import Pool
from spoold.reporting.text import duration

_BAR = 20
_REFRESH_ON_TERMINAL, _REFRESH_IN_LOG = 0.2, 5.0


class ProgressLine:
    """On a terminal it is redrawn in place, below all other output. Elsewhere it is logged."""

    def __init__(
        self,
        pool: Pool,
        total: int | None,
        done: Callable[[], tuple[int, int]],
        has_bar: bool = True,
    ) -> None:
        """`done` returns how many jobs have ended, and how many of those failed."""
        self._pool = pool
        self._total = total
        self._done = done
        self._has_bar = has_bar
        self._on_terminal = os.isatty(STDERR)
        self._began = time.monotonic()
        self._timer = pool.loop.call_later(0, self._refresh)

    def close(self, keep: bool) -> None:
        """Stop redrawing. With `keep`, leave the last state as an ordinary line."""
        self._timer.cancel()
        self._pool.outlet.erase_status()
        if keep:
            self._pool.outlet.write(STDERR, f"{self._line()}\n".encode())

    def _refresh(self) -> None:
        if self._on_terminal:
            width = os.get_terminal_size(STDERR).columns or 80
            self._pool.outlet.show_status(self._line()[: width - 1])
        elif not self._pool.outlet.is_behind:
            self._pool.outlet.write(STDERR, f"{self._line()}\n".encode())
        pause = _REFRESH_ON_TERMINAL if self._on_terminal else _REFRESH_IN_LOG
        self._timer = self._pool.loop.call_later(pause, self._refresh)

    def _line(self) -> str:
        done, failed = self._done()
        share = done / self._total if self._total else 1
        bar = f"[{'#' * int(share * _BAR):{_BAR}}] " if self._has_bar else ""
        if self._total is None:
            parts = [f"{done:,} done"]
        else:
            parts = [f"{bar}{int(share * 100)}% {done:,}/{self._total:,} done"]
        if failed:
            parts.append(f"{failed:,} failed")
        if self._pool.running:
            parts.append(f"{len(self._pool.running):,} running")
        if 0 < share < 1:
            parts.append(f"ETA {duration((time.monotonic() - self._began) * (1 / share - 1))}")
        return ", ".join(parts)
