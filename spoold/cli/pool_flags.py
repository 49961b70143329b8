"""The flags that `run` and `shell` share."""

import click

from spoold.cli.flags import queue_flag

jobs_flag = click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(min=0),
    help="How many at once; 0: no limit. Default: the CPUs, or the queue's slots.",
)
lender_flag = queue_flag("Borrow each slot from this queue. Also: SPOOLD_QUEUE.")
