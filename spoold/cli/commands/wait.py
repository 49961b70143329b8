import sys
import time

import click

from spoold.cli import ancestry, waiting
from spoold.cli.flags import DURATION, PAST, path_flags, queue_flag, tasks_argument, where
from spoold.cli.session import Session
from spoold.errors import TimedOut, WrongUsage
from spoold.protocol.queries import Find
from spoold.text import duration

_LEAST_TIMEOUT = 0.25  # so that --timeout 0 asks once


@click.command("wait")
@tasks_argument
@queue_flag("Only tasks of this queue.")
@click.option("--since", type=PAST, help="Also those that have ended since, as in 1h or 03:00.")
@click.option("--timeout", type=DURATION, help="Give up after this long, with status 124.")
@path_flags
def command(
    tasks: tuple[str, ...], queue: str | None, since: float | None, timeout: float | None
) -> int:
    """Wait until tasks have ended, and fail if any did.

    With no TASK it waits for all that is now dropped, queued or running. It also fails if
    a task of yours has failed since the calling script or shell began, once for each failure. A
    task that waits lends its slots to what it waits for.

    \b
    Example:
      cp jobs/*.sh /var/spool/spoold/ && spoold wait --timeout 2h
    """
    if tasks and since is not None:
        raise WrongUsage("give tasks or --since, not both.")
    session = Session(where(), needs_daemon=True)
    if timeout is not None:
        session.transport.deadline = time.monotonic() + max(timeout, _LEAST_TIMEOUT)
    try:
        shell = None if tasks or since is not None else ancestry.calling_shell()
        request = Find(list(tasks), queue, since, shell)
        ids = session.with_drops(session.read(request), required=bool(tasks))
        if sys.stderr.isatty():
            from spoold.cli.views.progress import bar

            with bar() as show:
                outcome = session.wait(ids, show, bare=not tasks)
        else:
            outcome = session.wait(ids, None, bare=not tasks)
    except TimedOut:
        raise TimedOut(
            f"gave up waiting after {duration(timeout or 0)}. The tasks go on."
        ) from None
    session.transport.deadline = None
    return waiting.conclude(session, outcome)
