"""The bar that `wait` shows on a terminal."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from spoold.protocol.messages import WaitProgress
from spoold.protocol.transport import OnProgress
from spoold.reporting.text import duration

_BAR = 30


@contextmanager
def bar() -> Iterator[OnProgress]:
    """Yield the function that redraws the bar, and erase the bar afterwards."""
    began = time.monotonic()
    before: int | None = None  # what had already ended says nothing of the pace

    def show(news: WaitProgress) -> None:
        nonlocal before
        ended, total = news
        before = ended if before is None else before
        line = _line(ended, total, before, time.monotonic() - began)
        live.update(line, refresh=True)

    with Live(console=Console(stderr=True), transient=True, auto_refresh=False) as live:
        yield show


def _line(ended: int, total: int, before: int, elapsed: float) -> Text:
    """Draw the bar in characters, since rich's own is blank without colour."""
    full = _BAR * ended // max(total, 1)
    words = f" {ended:,}/{total:,} ended in {duration(math.ceil(elapsed))}"
    if before < ended < total:
        words += f", ~{duration(math.ceil(elapsed * (total - ended) / (ended - before)))} left"
    parts = ("█" * full, "green"), ("·" * (_BAR - full), "dim"), words
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")
