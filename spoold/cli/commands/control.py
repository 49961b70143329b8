"""The commands that change tasks and queues."""

import sys

import click

from spoold.cli.flags import (
    Value,
    complete_queue,
    path_flags,
    queue_flag,
    states_flag,
    tasks_argument,
    where,
)
from spoold.cli.session import Session
from spoold.config.keys import QUEUE_KEYS
from spoold.errors import WrongUsage
from spoold.protocol.commands import MAX_CHANGED, Cancel, Pause, Reload, Resize, Retry
from spoold.protocol.queries import Find
from spoold.protocol.transport import Transport
from spoold.text import count, printable

_queue_argument = click.argument("queue", required=False, shell_complete=complete_queue)


@click.command()
@tasks_argument
@states_flag("All that are in this state.", ("queued", "running"))
@queue_flag("With --state: only in this queue.")
@path_flags
def cancel(tasks: tuple[str, ...], states: tuple[str, ...], queue: str | None) -> int:
    """Cancel tasks or batches.

    All the processes of a running task get TERM, and KILL after its kill_after.

    \b
    Example:
      spoold cancel 'import-*.sh'
    """
    return _change(Cancel, "is cancelled", tasks, states, queue)


@click.command()
@tasks_argument
@states_flag(
    "All that are in this state.", ("failed", "timed-out", "interrupted", "cancelled", "skipped")
)
@queue_flag("With --state: only in this queue.")
@path_flags
def retry(tasks: tuple[str, ...], states: tuple[str, ...], queue: str | None) -> int:
    """Run tasks again that did not succeed.

    The earlier attempts are kept, and its retries count afresh. Of a batch, all that did not
    succeed runs, in stage order.

    \b
    Example:
      spoold retry --state failed
    """
    return _change(Retry, "is queued again", tasks, states, queue)


def _change(
    request: type[Cancel | Retry],
    done: str,
    patterns: tuple[str, ...],
    states: tuple[str, ...],
    queue: str | None,
) -> int:
    if bool(patterns) == bool(states) or (patterns and queue):
        raise WrongUsage("give either tasks, or --state with or without --queue.")
    session = Session(where(), needs_daemon=True)
    cancelling = request is Cancel
    status = 0
    if patterns:
        ids = session.find(patterns, cancel=cancelling)
    else:  # all are chosen first: one that starts or fails meanwhile was not asked for
        ids, borrowed = _in_state(session, states, queue)
        if borrowed:
            left = f"{count(borrowed, 'command')} of fan-outs, which only their callers control"
            print(f"spoold: this leaves out {left}.", file=sys.stderr)
            status = int(cancelling)
    if cancelling:
        ids.reverse()  # or what is to run after a cancelled task would be skipped first
    for first in range(0, len(ids), MAX_CHANGED):
        answer = session.transport.ask(request(ids[first : first + MAX_CHANGED]))
        for label in answer.changed:
            print(printable(f"{label} {done}"))
        for message, code in answer.refused:
            print(f"spoold: {printable(message)}", file=sys.stderr)
            status = status or code
    return status


def _in_state(
    session: Session, states: tuple[str, ...], queue: str | None
) -> tuple[list[int], int]:
    """Their ids, where a batch may stand for its tasks; and how many more are borrowed."""
    ids: dict[int, None] = {}
    borrowed = 0
    if "queued" in states:  # and so is a file that was dropped a moment ago
        found = session.read(Find([], queue))
        ids |= dict.fromkeys(session.settled(found._replace(ids=[]), patient=False, cancel=True))
    for task in session.tasks(states, queue):
        if task.kind == "borrowed":
            borrowed += 1
        elif task.kind == "batch" and task.state == "running" and "queued" not in states:
            continue
        elif task.batch not in ids:
            ids[task.id] = None
    return sorted(ids), borrowed


@click.command()
@_queue_argument
@path_flags
def pause(queue: str | None) -> None:
    """Start nothing more in a queue, or in any.

    Running tasks go on, and new ones are still accepted. It outlives a restart.

    \b
    Example:
      sudo spoold pause backup
    """
    for name in Transport(where()).ask(Pause(queue, paused=True)).queues:
        print(f"queue {name} is paused")


@click.command()
@_queue_argument
@path_flags
def resume(queue: str | None) -> None:
    """Undo a pause, of a queue or of all.

    \b
    Example:
      sudo spoold resume backup
    """
    for name in Transport(where()).ask(Pause(queue, paused=False)).queues:
        print(f"queue {name} is resumed")


@click.command()
@click.argument("number", metavar="N", type=Value("slots", QUEUE_KEYS["slots"].parse))
@_queue_argument
@path_flags
def slots(number: int, queue: str | None) -> None:
    """Change how many tasks of a queue run at once.

    It holds, across restarts, until the queue's slots are changed in the config.

    \b
    Example:
      sudo spoold slots 2 backup
    """
    name = Transport(where()).ask(Resize(queue, number)).queues[0]
    print(f"queue {name} has {count(number, 'slot')}")


@click.command()
@path_flags
def reload() -> None:
    """Have the daemon reread its config.

    It fails, and the old config stays in force, if the new one has a mistake. This is what
    `systemctl reload spoold` runs.

    \b
    Example:
      sudo spoold reload
    """
    Transport(where()).ask(Reload())
