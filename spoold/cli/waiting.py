"""Waiting for tasks, and saying how they ended."""

import os
import sys
from collections.abc import Callable

from spoold.channel import Head
from spoold.cli.relay import Relay
from spoold.cli.session import Session
from spoold.model.launch import TOKEN_VARIABLE
from spoold.protocol import messages
from spoold.text import printable

_MOST_MEMBERS = 20


def wait(
    session: Session, ids: list[int], progress: Callable[[Head], None] | None, bare: bool = False
) -> Head:
    request = messages.Wait(ids, os.environ.get(TOKEN_VARIABLE), bool(progress), bare)
    return session.client.insist(request, progress)[0]


def follow(session: Session, ids: list[int], attempt: int | None = None) -> Head:
    """The wait has a connection of its own, so that it goes on lending while output is copied."""
    relay = Relay(
        Session(session.client.paths, needs_daemon=True), ids, follow=True, attempt=attempt
    )
    outcome = wait(session, ids, relay.catch_up)
    relay.catch_up()
    if "stdout" in relay.cut:
        _say("part of the output is missing, where it is marked: it was more than max_output.")
    return outcome


def conclude(session: Session, outcome: Head) -> int:
    """Name each that did not succeed, and return the exit status."""
    for task in outcome["unsuccessful"]:
        kind = "batch" if task["kind"] == "batch" else "task"
        _say(f"{kind} {task['id']} ({task['name']}) {task['state']}: {task['reason']}")
        if kind == "batch":
            members = session.read(messages.Show(task["id"]))["tasks"]["unsuccessful"]
            for each in members[:_MOST_MEMBERS]:
                _say(f"  task {each['id']} ({each['name']}) {each['state']}: {each['reason']}")
    if more := outcome["count"] - len(outcome["unsuccessful"]):
        _say(f"and {more:,} more did not succeed. `spoold list` shows them all.")
    return 1 if outcome["count"] else 0


def _say(line: str) -> None:
    print(f"spoold: {printable(line)}", file=sys.stderr)
