"""`spoold show`: all that is known of one task."""

import sys

import click

from spoold.cli.flags import json_flag, path_flags, task_argument, where
from spoold.cli.session import Session
from spoold.cli.views import details, printing
from spoold.protocol.queries import GetScript, Show


@click.command("show")
@task_argument("TASK")
@click.option("--script", is_flag=True, help="Print its script instead, exactly as it was given.")
@json_flag
@path_flags
def command(task: str, script: bool, as_json: bool) -> None:
    """Show why a task is not running, or how it went.

    A name means its latest run, which is set beside the earlier ones. If TASK matches several,
    --json gives an array.

    \b
    Example:
      spoold show backup.sh
    """
    session = Session(where())
    session.warn_if_stale()
    ids = session.find([task])
    if script:
        sys.stdout.buffer.writelines(session.read(GetScript(each)).source for each in ids)
        return
    found = [session.read(Show(each)) for each in ids]
    if as_json:
        printing.show_json(found[0] if len(found) == 1 else found)
    else:
        blocks = [block for each in found for block in ("", *details.blocks(each))]
        printing.show(blocks[1:])  # the blank lines go only between tasks
