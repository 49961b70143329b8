"""Waiting for tasks, and saying how they ended."""

import os
import sys
from collections.abc import Callable

from spoold.channel import Head
from spoold.cli.session import Session
from spoold.model.launch import TOKEN_VARIABLE
from spoold.protocol.queries import Show, Wait, Waited
from spoold.text import printable

_MOST_MEMBERS = 20


def wait(
    session: Session, ids: list[int], progress: Callable[[Head], None] | None, bare: bool = False
) -> Waited:
    request = Wait(ids, os.environ.get(TOKEN_VARIABLE), bool(progress), bare)
    return session.client.insist(request, progress)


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
