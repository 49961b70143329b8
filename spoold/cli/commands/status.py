"""`spoold status`: the state of the daemon and its queues."""

import sys

import click

from spoold.cli.flags import json_flag, path_flags, where
from spoold.cli.session import Session
from spoold.cli.views import overview, printing
from spoold.protocol.queries import Status
from spoold.protocol.transport import no_daemon


@click.command("status")
@json_flag
@path_flags
def command(as_json: bool) -> None:
    """Show the queues, what runs, and what is wrong.

    If no daemon runs, it shows the state that the last one left, and exits 69.

    \b
    Example:
      spoold status --json | jq .counts.queued
    """
    session = Session(where())
    status = session.read(Status())
    if as_json:
        printing.show_json(status)
    else:
        printing.show(
            [
                *overview.health(status),
                "",
                *overview.queues(status),
                *overview.running(status, most=20),
                *overview.failures(status, most=5),
                *overview.arriving(status),
                *overview.left_alone(status),
                *overview.notes(status),
            ]
        )
    if not session.is_live:
        sys.stdout.flush()
        raise no_daemon(session.paths)
