"""`spoold pause` and `spoold resume`."""

import os
import time

import click

from spoold.cli.flags import DURATION, Value, path_flags, queue_argument, where
from spoold.cli.telling import tell
from spoold.errors import WrongUsage
from spoold.model import values
from spoold.model.variables import TOKEN_VARIABLE
from spoold.protocol.commands import Drain, Pause
from spoold.protocol.transport import Transport
from spoold.reporting import text

_FUTURE = Value("time", lambda value: values.next_moment(values.moment(value), time.time()))
_job_flag = click.option("--job", metavar="NAME", help="This job, and no queue.")


@click.command()
@queue_argument
@_job_flag
@click.option("--for", "span", type=DURATION, help="Resume after this long.")
@click.option("--until", type=_FUTURE, help="Resume at this time of day, or date and time.")
@click.option("--wait", is_flag=True, help="Return only when nothing runs there.")
@path_flags
def pause(
    queue: str | None, job: str | None, span: float | None, until: float | None, wait: bool
) -> None:
    """Start nothing more in a queue, or in any; or switch a job off.

    Running tasks go on, and a paused queue still accepts new ones. A paused job has no scheduled
    runs, is not overdue, and catches nothing up. A pause outlives a restart.

    \b
    Example:
      sudo spoold pause backup --wait
      sudo spoold pause --job report --for 7d
    """
    if span is not None and until is not None:
        raise WrongUsage("give --for or --until, not both.")
    if span == 0:
        raise WrongUsage("--for needs a duration above 0. To end a pause, use: spoold resume")
    _ask(Pause(queue, True, job, span, until))
    if wait:
        drain = Drain(queue, job, os.environ.get(TOKEN_VARIABLE))
        if coming := Transport(where()).insist(drain).may_start:
            what = "a run that was already queued" if job else "work with weight=0"
            tell(f"nothing runs now, but {what} can still start: {text.some(coming)}.")


@click.command()
@queue_argument
@_job_flag
@path_flags
def resume(queue: str | None, job: str | None) -> None:
    """Undo a pause: of a queue, of all queues, or of a job.

    \b
    Example:
      sudo spoold resume backup
      sudo spoold resume --job report
    """
    _ask(Pause(queue, False, job))


def _ask(request: Pause) -> None:
    if request.queue is not None and request.job is not None:
        raise WrongUsage("give a QUEUE or --job, not both.")
    subjects, end, lacks_schedule = Transport(where()).ask(request)
    state = text.paused(end, time.time()) if request.paused else "resumed"
    for subject in subjects:
        print(text.printable(f"{subject} is {state}"), flush=True)
    if request.paused and lacks_schedule:
        tell("it has no schedule, so the pause only keeps it from being overdue. It stops no run.")
