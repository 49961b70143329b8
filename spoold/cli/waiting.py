"""Saying how the tasks that a command waited for have ended."""

from contextlib import suppress

from spoold.cli import caller
from spoold.cli.telling import tell
from spoold.errors import NotFound, Refusal, TimedOut
from spoold.model.task import State, Task
from spoold.protocol.commands import Acknowledge
from spoold.protocol.queries import Show, Waited
from spoold.protocol.remote import Remote

_MOST_MEMBERS = 20


def exit_status(task: Task) -> int:
    """Return the status that a shell would give for a task that has ended."""
    if task.state == State.SUCCEEDED:
        return 0
    if task.state == State.TIMED_OUT:
        return TimedOut.status
    return 128 + task.signal if task.signal else task.exit_code or 1


def conclude(remote: Remote, outcome: Waited) -> int:
    """Name each task that did not succeed, and return 1 if there is any."""
    for task in outcome.unsuccessful:
        tell(f"{task.label} {task.state}: {task.reason}")
        with suppress(NotFound):  # it may have been pruned just now
            if task.kind == "batch" and (members := remote.read(Show(task.id)).tasks):
                for each in members.unsuccessful[:_MOST_MEMBERS]:
                    tell(f"  task {each.id} ({each.name}) {each.state}: {each.reason}")
    if more := len(outcome.ids) - len(outcome.unsuccessful):
        tell(f"and {more:,} more did not succeed. `spoold list` shows them all.")
    acknowledge(remote, outcome.ids)
    return 1 if outcome.ids else 0


def acknowledge(remote: Remote, ids: list[int]) -> None:
    """Keep a later bare `wait` in the caller's session from reporting these tasks again."""
    if ids:
        with suppress(Refusal):  # to report a failure twice does no harm
            remote.transport.ask(Acknowledge(ids, caller.session_id()))
