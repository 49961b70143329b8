"""`spoold log`: printing and following the output of tasks."""

import select
import signal
import sys
import threading
from datetime import datetime
from functools import partial

import click

from spoold.cli import relay, waiting
from spoold.cli.flags import path_flags, task_argument, where
from spoold.cli.session import Session
from spoold.cli.telling import tell
from spoold.errors import OutputLost, Refusal
from spoold.protocol.output import Chunk, OpenLog
from spoold.reporting.text import count, printable

_MOST_LOSSES = 10


@click.command("log")
@task_argument("TASK...")
@click.option("-f", "--follow", is_flag=True, help="Go on until they have ended.")
@click.option(
    "-n",
    "--lines",
    metavar="N",
    type=click.IntRange(0, 10**9),
    help="Only the last N lines of each task.",
)
@click.option("--timestamps", is_flag=True, help="Begin each line with when it was written.")
@click.option(
    "--labels/--no-labels",
    default=None,
    help="Begin each line with its task. On if several are named, followed or timed.",
)
@click.option(
    "--attempt", metavar="N", type=click.IntRange(1, 10**9), help="In place of the latest."
)
@path_flags
def command(
    tasks: tuple[str, ...],
    follow: bool,
    lines: int | None,
    timestamps: bool,
    labels: bool | None,
    attempt: int | None,
) -> None:
    """Print the output of tasks.

    Their stdout goes to stdout and their stderr to stderr, in the order that they were written. A
    batch stands for its tasks. It fails if a task ended without running, or if output was removed
    or could not be stored; `wait` gives the result.

    \b
    Example:
      spoold log -f -n 20 backup.sh
    """
    session = Session(where())
    ids = session.find(tasks, patient=follow)
    first, members = session.look(ids[0])
    is_single = len(ids) == 1 and not members
    if is_single and not follow and (attempt or 0) > first.attempts:
        raise Refusal(f"{first.label} has had {count(first.attempts, 'attempt')}.")
    if labels is None:
        labels = not is_single and (follow or timestamps or len(tasks) > 1)
    layout: relay.Layout = relay.Titles(ids)
    if labels or timestamps:
        layout = relay.Prefixes(partial(_prefix, timestamps, labels))
    request = OpenLog(ids, attempt, lines, follow, at_once=labels, timestamps=timestamps)
    outcome = None
    if follow and session.is_live:
        _exit_with_reader()
        with relay.following(session, request, layout) as losses:
            outcome = session.wait(ids)
            first = session.look(ids[0]).task
    else:
        losses = relay.copy(session, request, layout)
    if len(ids) == 1 and first.reason and not first.attempts:  # no output would look like success
        raise Refusal(f"{first.label} never ran: {first.state}: {first.reason}")
    if outcome and sys.stderr.isatty():
        waiting.conclude(session, outcome)
    if follow and not session.is_live and not all(session.look(i).task.ended_at for i in ids):
        session.transport.connect(patience=0)  # raises, unless a daemon has just come
        raise OutputLost("the daemon was not running, so the output was not followed.")
    _require_whole([loss.message for loss in losses if not loss.stream])


def _prefix(timestamps: bool, labels: bool, chunk: Chunk) -> str:
    label = f"[{chunk.task} {printable(chunk.name)}] " if labels else ""
    if not timestamps:
        return label
    moment = datetime.fromtimestamp(chunk.time).astimezone()
    return f"{moment.isoformat(timespec='milliseconds')} {label}"


def _exit_with_reader() -> None:
    """Die of SIGPIPE as soon as nobody reads our stdout, as in `log -f | grep -m 1 ready`."""

    def watch() -> None:
        stdout = select.poll()
        stdout.register(1, 0)  # with no events asked for, only a hang-up is reported
        stdout.poll()
        signal.raise_signal(signal.SIGPIPE)

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _require_whole(losses: list[str]) -> None:
    if (more := len(losses) - _MOST_LOSSES) > 0:
        losses[_MOST_LOSSES:] = [f"and the output of {more:,} more is missing."]
    for message in losses[:-1]:
        tell(message)
    if losses:
        raise OutputLost(losses[-1])
