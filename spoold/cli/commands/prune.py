import click

from spoold.cli.flags import DURATION, path_flags, queue_flag, where
from spoold.protocol.client import Client
from spoold.protocol.output import Prune
from spoold.text import count


@click.command("prune")
@click.option("--older-than", type=DURATION, help="In place of each queue's keep.")
@queue_flag("Only this queue's.")
@path_flags
def command(older_than: float | None, queue: str | None) -> None:
    """Remove old history and output now.

    The daemon also does so by itself. A task that another waits for is kept.

    \b
    Example:
      sudo spoold prune --older-than 7d
    """
    removed = Client(where()).ask(Prune(older_than, queue)).removed
    print(f"{count(removed, 'record')} removed")
