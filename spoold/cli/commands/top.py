"""`spoold top`: the status, drawn again every second."""

import sys

import click

from spoold.cli.flags import path_flags, where
from spoold.cli.views import dashboard, printing
from spoold.protocol.transport import no_daemon


@click.command("top")
@path_flags
def command() -> None:
    """Watch the queues, with throughput and time left.

    Leave with q or Ctrl-C. In a pipe it prints one frame, and exits 69 if no daemon runs.

    \b
    Example:
      spoold top
    """
    board = dashboard.Dashboard(where())
    if sys.stdout.isatty():
        from spoold.cli.views import screen

        screen.watch(board)
        return
    printing.show(board.frame())
    if board.is_down:
        raise no_daemon(where())
