import sys

import click

from spoold.cli import relay, waiting
from spoold.cli.flags import path_flags, task_argument, where
from spoold.cli.relay import Relay
from spoold.cli.session import Session
from spoold.errors import Refusal


@click.command("log")
@task_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on until it has ended.")
@click.option(
    "--attempt", metavar="N", type=click.IntRange(1, 10**9), help="In place of the latest."
)
@path_flags
def command(task: str, follow: bool, attempt: int | None) -> None:
    """Print a task's output.

    Its stdout goes to stdout, and its stderr to stderr. For a batch, it prints each task's in turn.
    It fails only for a task that ended without running; `wait` gives the result.

    \b
    Example:
      spoold log -f backup.sh
    """
    session = Session(where())
    ids = session.find([task], patient=follow)
    if follow and session.is_live:
        outcome = relay.follow(session, ids, attempt)
    else:
        Relay(session, ids, follow=False, attempt=attempt).catch_up()
        outcome = None
    if len(ids) == 1:
        found, _ = session.look(ids[0])
        if found.reason and not found.attempts:  # silence would pass for success
            raise Refusal(f"{found.label} never ran: {found.state}: {found.reason}")
    if outcome and sys.stderr.isatty():
        waiting.conclude(session, outcome)
