"""What the shell offers for a queue or a task. It never complains, and soon gives up."""

import time

import click
from click.shell_completion import CompletionItem

from spoold.cli.flags import where
from spoold.cli.session import Session
from spoold.config import file
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.protocol.queries import Metrics
from spoold.text import printable

_NEWEST = 200
_PATIENCE = 3.0


def queues(ctx: click.Context, typed: str) -> list[CompletionItem]:
    try:
        names = _queue_names(where(ctx))
    except (Refusal, OSError):
        return []
    return [CompletionItem(name) for name in names if name.startswith(typed)]


def tasks(ctx: click.Context, typed: str) -> list[CompletionItem]:
    """Ids only: a name is someone's text, and would land on a command line."""
    try:
        session = _session(where(ctx))
        newest = list(session.tasks(after=max(session.last_id() - _NEWEST, 0)))
    except (Refusal, OSError):
        return []
    return [
        CompletionItem(str(task.id), help=printable(f"{task.name} ({task.state})"))
        for task in reversed(newest)
        if str(task.id).startswith(typed)
    ]


def _queue_names(paths: Paths) -> list[str]:
    try:
        return list(file.read(paths).queues)
    except Refusal:  # it may be private, or have a mistake that the daemon has not taken up
        return [queue["name"] for queue in _session(paths).read(Metrics())["queues"]]


def _session(paths: Paths) -> Session:
    session = Session(paths)
    session.client.deadline = time.monotonic() + _PATIENCE
    return session
