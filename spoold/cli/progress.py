"""The bar that `wait` shows on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from spoold.channel import Head


@contextmanager
def bar() -> Iterator[Callable[[Head], None]]:
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "ended in",
        progress.TimeElapsedColumn(),
        "- left:",
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(
        *columns, console=console, transient=True, auto_refresh=False, speed_estimate_period=3600
    ) as display:
        line = display.add_task("", total=None, visible=False)
        yield lambda news: display.update(
            line, total=news["total"], completed=news["ended"], visible=True, refresh=True
        )
