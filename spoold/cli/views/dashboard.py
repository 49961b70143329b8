"""What `top` shows, and how it shares out the lines of a terminal."""

import time
from contextlib import closing

from spoold.cli.session import Session
from spoold.cli.views import overview
from spoold.cli.views.sheet import Block, Cell, Grid
from spoold.config.paths import Paths
from spoold.errors import Refusal, TimedOut
from spoold.protocol.queries import Activity
from spoold.protocol.reports import ActivityReport

_PATIENCE = 2.0  # keys are not read meanwhile
_HEADING = 2  # a blank line and a table's titles
_FEW_FAILURES = 3
_HINT = Cell("  q: leave", "dim")


class Dashboard:
    """Holds the daemon's latest answer, and makes frames of it."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._report = self._read(patience=None)
        self._problem: str | None = None

    @property
    def is_down(self) -> bool:
        return self._report.status.daemon.state == "down"

    def refresh(self) -> None:
        """Ask the daemon again. If it does not answer, what it last said stays in view."""
        try:
            self._report, self._problem = self._read(_PATIENCE), None
        except TimedOut:
            self._problem = "spoold does not answer. This is what it last said."
        except Refusal as refusal:
            self._problem = str(refusal)

    def frame(self, height: int | None = None) -> list[Block]:
        status, paces = self._report
        health = [Cell(self._problem, "bold yellow")] if self._problem else overview.health(status)
        head: list[Block] = [*health, "", *overview.queues(status, paces)]
        running, failures = len(status.running), len(status.failures)
        if height is not None:
            head[0] = [Cell(time.strftime("%H:%M:%S  "), "dim"), health[0], _HINT]
            used = sum(len(block.rows) + 1 if isinstance(block, Grid) else 1 for block in head)
            running, failures = _share(height - used, running, failures)
        return [*head, *overview.running(status, running), *overview.failures(status, failures)]

    def _read(self, patience: float | None) -> ActivityReport:
        session = Session(self._paths)
        with closing(session.transport), session.transport.within(patience):
            return session.read(Activity())


def _share(lines: int, running: int, failures: int) -> tuple[int, int]:
    """Return how many of each to list. What runs comes first, but leaves room for failures."""
    lines -= _HEADING * (bool(running) + bool(failures))
    room = max(lines - min(failures, _FEW_FAILURES, max(lines // 2, 0)), 0)
    if running <= room:
        return running, max(lines - running, 0)
    return max(room - 1, 0), max(lines - room, 0)  # a line says how many more there are
