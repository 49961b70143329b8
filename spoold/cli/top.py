import sys

import click

from spoold.cli import dashboard, sheet
from spoold.cli.flags import place_flags, where


@click.command("top")
@place_flags
def command() -> None:
    """Watch the queues, with throughput and time left.

    Leave with q or Ctrl-C. In a pipe it prints one frame.

    \b
    Example:
      spoold top
    """
    board = dashboard.Dashboard(where())
    if sys.stdout.isatty():
        from spoold.cli import screen

        screen.watch(board)
    else:
        sheet.show(board.frame())
