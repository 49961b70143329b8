"""`spoold prune`: removing history and output ahead of time."""

import click

from spoold.cli.flags import DURATION, path_flags, queue_flag, task_argument, where
from spoold.cli.telling import tell
from spoold.errors import WrongUsage
from spoold.protocol.output import Prune
from spoold.protocol.remote import Remote
from spoold.reporting.text import count


@click.command("prune")
@task_argument("[TASK]...")
@click.option("--older-than", type=DURATION, help="In place of each queue's keep.")
@queue_flag("Only this queue's.")
@path_flags
def command(tasks: tuple[str, ...], older_than: float | None, queue: str | None) -> int:
    """Remove old history and output now, or that of the named tasks.

    The daemon also does so by itself. The record of a task that another waits for is kept. Files
    that a task saved go with its record. It works on a full disk.

    \b
    Example:
      sudo spoold prune --older-than 7d
    """
    if tasks and (queue or older_than is not None):
        raise WrongUsage("give tasks, or --older-than and --queue, but not both.")
    remote = Remote(where())
    pruned = remote.transport.ask(Prune(older_than, queue, remote.find(tasks) if tasks else []))
    for reason in pruned.kept:
        tell(reason)
    print(f"{count(pruned.removed, 'record')} removed")
    return 1 if pruned.kept else 0
