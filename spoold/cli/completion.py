"""What the shell offers for a queue or a task. It never complains, and never waits."""

import click
from click.shell_completion import CompletionItem

from spoold.cli.flags import where
from spoold.cli.session import Session
from spoold.errors import Refusal
from spoold.protocol import messages
from spoold.text import printable

_NEWEST = 200


def queues(ctx: click.Context, typed: str) -> list[CompletionItem]:
    try:
        names = [queue["name"] for queue in Session(where(ctx)).read(messages.Metrics())["queues"]]
    except (Refusal, OSError):
        return []
    return [CompletionItem(name) for name in names if name.startswith(typed)]


def tasks(ctx: click.Context, typed: str) -> list[CompletionItem]:
    """Ids only: a name is someone's text, and would land on a command line."""
    try:
        session = Session(where(ctx))
        newest = list(session.tasks(after=max(session.last_id() - _NEWEST, 0)))
    except (Refusal, OSError):
        return []
    return [
        CompletionItem(str(task.id), help=printable(f"{task.name} ({task.state})"))
        for task in reversed(newest)
        if str(task.id).startswith(typed)
    ]
