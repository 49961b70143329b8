import click

from spoold.cli.flags import json_flag, path_flags, where
from spoold.cli.session import Session
from spoold.cli.views import overview, printing
from spoold.protocol.queries import Status


@click.command("status")
@json_flag
@path_flags
def command(as_json: bool) -> None:
    """Show the queues, what runs, and what is wrong.

    \b
    Example:
      spoold status --json | jq .counts.queued
    """
    status = Session(where()).read(Status())
    if as_json:
        printing.show_json(status)
        return
    printing.show(
        [
            *overview.health(status),
            "",
            *overview.queues(status),
            *overview.running(status, most=20),
            *overview.failures(status, most=5),
            *overview.left_alone(status),
        ]
    )
