"""What the shell offers for a queue or a task. It soon gives up on a silent daemon."""

from click.shell_completion import CompletionItem

from spoold.cli.session import Session
from spoold.config import reader
from spoold.config.paths import Paths
from spoold.errors import Refusal
from spoold.protocol.queries import Metrics
from spoold.reporting.text import printable

_NEWEST = 200
_PATIENCE = 3.0


def queues(paths: Paths, typed: str) -> list[CompletionItem]:
    return [CompletionItem(name) for name in _queue_names(paths) if name.startswith(typed)]


def tasks(paths: Paths, typed: str) -> list[CompletionItem]:
    """Offer ids only, since a name is someone's text, and would land on a command line."""
    session = Session(paths)
    with session.transport.within(_PATIENCE):
        newest = list(session.tasks(after=max(session.last_id() - _NEWEST, 0)))
    return [
        CompletionItem(str(task.id), help=printable(f"{task.name} ({task.state})"))
        for task in reversed(newest)
        if str(task.id).startswith(typed)
    ]


def _queue_names(paths: Paths) -> list[str]:
    try:
        return list(reader.read(paths).queues)
    except Refusal:  # it may be private, or have a mistake that the daemon has not taken up
        session = Session(paths)
        with session.transport.within(_PATIENCE):
            return [queue.name for queue in session.read(Metrics()).queues]
