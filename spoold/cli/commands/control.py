"""The commands that change tasks and queues."""

from collections.abc import Iterable

import click

from spoold.cli import waiting
from spoold.cli.flags import (
    Value,
    owner_flag,
    path_flags,
    queue_argument,
    queue_flag,
    states_flag,
    task_argument,
    where,
)
from spoold.cli.telling import tell
from spoold.config.keys import slot_count
from spoold.errors import KINDS, WrongUsage
from spoold.model.options import OPTIONS
from spoold.model.task import State
from spoold.protocol.commands import Changed, Reload, Resize
from spoold.protocol.queries import Find
from spoold.protocol.remote import Remote
from spoold.protocol.summary import Filter
from spoold.protocol.transport import Transport
from spoold.reporting.text import count, printable

_UNFINISHED = (State.QUEUED, State.RUNNING)
_FAILED = (State.FAILED, State.TIMED_OUT, State.INTERRUPTED)


@click.command()
@task_argument("[TASK]...")
@states_flag("All that are in this state.", _UNFINISHED)
@queue_flag("With --state or --owner: only in this queue.")
@owner_flag
@path_flags
def cancel(
    tasks: tuple[str, ...], states: tuple[str, ...], queue: str | None, owner: int | None
) -> int:
    """Cancel tasks or batches.

    All the processes of a running task get TERM, and KILL after its kill_after. With --owner alone,
    it cancels all of that user's.

    \b
    Example:
      spoold cancel 'import-*.sh'
    """
    remote = _session(tasks, Filter(states, queue, owner=owner))
    if tasks:
        ids = remote.find(tasks, cancel=True, owner=owner)
    else:
        ids = _to_cancel(remote, Filter(states or _UNFINISHED, queue, owner=owner))
    status = _report(remote.cancel(ids), "is cancelled")
    waiting.acknowledge(remote, ids)
    return status


@click.command()
@task_argument("[TASK]...")
@states_flag("All that are in this state.", (*_FAILED, State.CANCELLED, State.SKIPPED))
@queue_flag("With --state or --owner: only in this queue.")
@owner_flag
@click.option("--as-submitted", is_flag=True, help="Run the old text, though it has been edited.")
@path_flags
def retry(
    tasks: tuple[str, ...],
    states: tuple[str, ...],
    queue: str | None,
    owner: int | None,
    as_submitted: bool,
) -> int:
    """Run tasks again that did not succeed.

    A task whose submitted script, line or job has been edited since is refused: submit it again.
    The earlier attempts are kept, and its retries count afresh. What was skipped because of it
    resumes. Of a batch, all that did not succeed runs, in stage order. With --owner alone, it
    retries all of that user's that failed, timed out or were interrupted.

    \b
    Example:
      spoold retry --state failed
    """
    remote = _session(tasks, Filter(states, queue, owner=owner))
    if tasks:
        ids = remote.find(tasks, owner=owner)
    else:
        ids = _to_retry(remote, Filter(states or _FAILED, queue, owner=owner))
    return _report(remote.retry(ids, as_submitted), "is queued again")


@click.command(context_settings={"ignore_unknown_options": True})  # so that N can be negative
@click.argument("number", metavar="N", type=Value("priority", OPTIONS["priority"].parse))
@task_argument("TASK...")
@path_flags
def priority(number: int, tasks: tuple[str, ...]) -> int:
    """Change the priority of queued tasks.

    A higher one starts first, and the default is 0. Of a batch, it changes all that is queued.

    \b
    Example:
      spoold priority 10 restore.sh
    """
    remote = Remote(where())
    return _report(remote.prioritize(remote.find(tasks), number), f"has priority {number}")


def _session(patterns: tuple[str, ...], only: Filter) -> Remote:
    """Connect, unless the arguments choose tasks in two ways or in none."""
    is_both = patterns and (only.states or only.queue)
    is_neither = not (patterns or only.states or only.owner is not None)
    if is_both or is_neither:
        raise WrongUsage("give either tasks, or --state or --owner with or without --queue.")
    return Remote(where())


def _to_cancel(remote: Remote, only: Filter) -> list[int]:
    """Choose all that is to be cancelled first: a task that comes meanwhile was not asked for."""
    ids: set[int] = set()
    if State.QUEUED in only.states:  # a file that was dropped a moment ago counts as queued
        found = remote.read(Find([], only.queue, owner=only.owner))
        ids.update(remote.settled(found._replace(ids=[]), patient=False, cancel=True))
    for task in remote.tasks(only):
        spares_queued = task.kind == "batch" and State.QUEUED not in only.states
        if task.batch not in ids and not spares_queued:
            ids.add(task.id)
    return sorted(ids)


def _to_retry(remote: Remote, only: Filter) -> list[int]:
    """Choose all that is to be retried first. A batch stands for its tasks."""
    ids: set[int] = set()
    borrowed = 0
    for task in remote.tasks(only):
        if task.kind == "borrowed":
            borrowed += 1
        elif task.batch not in ids:
            ids.add(task.id)
    if borrowed:
        left = f"{count(borrowed, 'command')} of fan-outs, which only their callers can run again"
        tell(f"this leaves out {left}.")
    return sorted(ids)


def _report(replies: Iterable[Changed], done: str) -> int:
    """Print what was changed and what was refused, and return the first refusal's status."""
    status = 0
    for reply in replies:
        for label in reply.changed:
            print(printable(f"{label} {done}"))
        for kind, message in reply.refused:
            tell(message)
            status = status or KINDS[kind].status
    return status


@click.command()
@click.argument("number", metavar="N", type=Value("slots", slot_count))
@queue_argument
@path_flags
def slots(number: int, queue: str | None) -> None:
    """Change how many tasks of a queue run at once.

    It holds, across restarts, until the queue's slots are changed in the config.

    \b
    Example:
      sudo spoold slots 2 backup
    """
    name = Transport(where()).ask(Resize(queue, number)).queue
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
    for trouble in Transport(where()).ask(Reload()).troubles:
        tell(trouble)
