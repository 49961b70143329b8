"""`spoold run`: running scripts and batches in the foreground."""

from typing import Any

import click

from spoold.cli import task_flags
from spoold.cli.flags import jobs_flag, lender_flag, path_flags, where
from spoold.cli.telling import tell
from spoold.fanout.pool import Lender
from spoold.fanout.run import run
from spoold.fanout.run.plan import NEEDS_DAEMON, Plan
from spoold.intake import sources
from spoold.model import options


@click.command("run", cls=task_flags.TaskCommand)
@click.argument(
    "files", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False)
)
@jobs_flag
@click.option("-q", "--quiet", is_flag=True, help="Print nothing unless a task fails.")
@lender_flag
@task_flags.task_flags(hidden=NEEDS_DAEMON)  # those are refused with the reason
@path_flags
def command(
    files: tuple[str, ...], jobs: int | None, quiet: bool, queue: str | None, **flags: Any
) -> int:
    """Run batches or scripts here and now, with no daemon.

    A PATH is a *.tasks file, a directory or a script. Each task's output is printed in one piece,
    and a summary follows on stderr. It fails if any task did not succeed.

    \b
    Example:
      spoold run -j 4 --quiet nightly.tasks
    """
    settings = options.parse(list(task_flags.given(flags)))
    remark = (lambda _: None) if quiet else tell
    plans = [Plan(path, sources.read(path, remark), settings) for path in files]
    return 0 if run(plans, jobs, Lender.named(queue, where()), quiet) else 1
