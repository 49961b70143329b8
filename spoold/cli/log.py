import click

from spoold.cli import waiting
from spoold.cli.flags import place_flags, task_argument, where
from spoold.cli.relay import Relay
from spoold.cli.session import Session


@click.command("log")
@task_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on until it has ended.")
@click.option(
    "--attempt", metavar="N", type=click.IntRange(1, 10**9), help="In place of the latest."
)
@place_flags
def command(task: str, follow: bool, attempt: int | None) -> None:
    """Print a task's output.

    Its stdout goes to stdout, and its stderr to stderr. For a batch, it prints each task's in turn.

    \b
    Example:
      spoold log -f backup.sh
    """
    session = Session(where())
    ids = session.find([task], patient=follow)
    if follow and session.is_live:
        waiting.follow(session, ids, attempt)
    else:
        Relay(session, ids, follow=False, attempt=attempt).catch_up()
