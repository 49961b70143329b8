"""`spoold serve`: the daemon."""

import os

import click

from spoold.cli.flags import Value, path_flags, where
from spoold.config.keys import slot_count
from spoold.daemon import init


@click.command("serve")
@click.option(
    "--slots",
    metavar="N",
    type=Value("slots", slot_count),
    help="In place of the config's top-level slots.",
)
@path_flags
def command(slots: int | None) -> None:
    """Run the daemon in the foreground.

    It makes the directories that are missing, and logs to stderr. TERM lets running tasks end,
    Ctrl-C ends them, HUP rereads the config, and USR2 leaves them to the next daemon. As PID 1
    it also reaps orphans.

    \b
    Example:
      spoold serve --root /tmp/try --slots 4
    """
    if os.getpid() == 1:
        init.fork_daemon()  # before the slow imports, since PID 1 never gets a TERM that it ignores
    from spoold.daemon.service import serve

    serve(where(), slots)
