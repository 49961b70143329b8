"""`spoold wait`: waiting for tasks, and telling how they have ended."""

import sys

import click

from spoold.cli import caller, waiting
from spoold.cli.flags import DURATION, PAST, path_flags, queue_flag, task_argument, where
from spoold.errors import TimedOut, WrongUsage
from spoold.protocol.queries import Find, Waited
from spoold.protocol.remote import Remote
from spoold.reporting.text import duration


@click.command("wait")
@task_argument("[TASK]...")
@queue_flag("Only tasks of this queue.")
@click.option("--since", type=PAST, help="Also those that have ended since, as in 1h or 03:00.")
@click.option("--timeout", type=DURATION, help="Give up after this long, with status 124.")
@path_flags
def command(
    tasks: tuple[str, ...], queue: str | None, since: float | None, timeout: float | None
) -> int:
    """Wait until tasks have ended, and fail unless all succeeded.

    With no TASK it waits for all that is now dropped, queued or running. It also fails if
    a task of yours has failed since your session began (the login, the cron job or the service),
    once for each failure. A task that waits lends its slots to what it waits for.

    \b
    Example:
      cp jobs/*.sh /var/spool/spoold/ && spoold wait --timeout 2h
    """
    if tasks and since is not None:
        raise WrongUsage("give tasks or --since, not both.")
    remote = Remote(where())
    remote.transport.connect()  # first, or a short timeout would hide that no daemon runs
    origin = None if tasks or since is not None else caller.session()
    try:
        with remote.transport.within(timeout):
            outcome = _wait(remote, Find(list(tasks), queue, since, origin))
    except TimedOut:
        waited = duration(timeout or 0)
        raise TimedOut(f"gave up waiting after {waited}. The tasks go on.") from None
    return waiting.conclude(remote, outcome)


def _wait(remote: Remote, request: Find) -> Waited:
    is_bare = not request.patterns
    ids = remote.with_drops(remote.read(request), required=not is_bare)
    if not sys.stderr.isatty():
        return remote.wait(ids, bare=is_bare)
    from spoold.cli.views.progress import bar

    with bar() as show:
        return remote.wait(ids, show, bare=is_bare)
