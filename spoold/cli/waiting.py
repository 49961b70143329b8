"""Waiting for tasks, and saying how they ended."""

import sys

from spoold.cli.session import Session
from spoold.errors import TimedOut
from spoold.model.task import State, Task
from spoold.protocol.queries import Show, Waited
from spoold.protocol.transport import OnProgress
from spoold.text import printable

_MOST_MEMBERS = 20


def wait(
    session: Session, ids: list[int], progress: OnProgress | None, bare: bool = False
) -> Waited:
    return session.wait(ids, progress, bare=bare)


def exit_status(task: Task) -> int:
    """Return the status that a shell would give for a task that has ended."""
    if task.state == State.SUCCEEDED:
        return 0
    if task.state == State.TIMED_OUT:
        return TimedOut.status
    return 128 + task.signal if task.signal else task.exit_code or 1


def conclude(session: Session, outcome: Waited) -> int:
    """Name each that did not succeed, and return the exit status."""
    for task in outcome.unsuccessful:
        _say(f"{task.label} {task.state}: {task.reason}")
        if task.kind == "batch":
            members = session.read(Show(task.id))["tasks"]["unsuccessful"]
            for each in members[:_MOST_MEMBERS]:
                _say(f"  task {each['id']} ({each['name']}) {each['state']}: {each['reason']}")
    if more := outcome.number - len(outcome.unsuccessful):
        _say(f"and {more:,} more did not succeed. `spoold list` shows them all.")
    return 1 if outcome.number else 0


def _say(line: str) -> None:
    print(f"spoold: {printable(line)}", file=sys.stderr)
