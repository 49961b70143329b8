"""`spoold list`: a table of tasks."""

import json
import sys
from collections.abc import Iterable, Iterator

import click

from spoold.cli.flags import PAST, json_flag, owner_flag, path_flags, queue_flag, states_flag, where
from spoold.cli.session import Session
from spoold.cli.views import printing, sheet
from spoold.cli.views.sheet import Cell, Column, Grid
from spoold.model.task import State
from spoold.protocol.documents import document
from spoold.protocol.summary import Filter, TaskSummary

_NEWEST = 100
_COLUMNS = [
    Column("ID", right=True),
    Column("NAME", share=3, cuts_middle=True),
    Column("QUEUE", share=1, cuts_middle=True, drop_rank=1),
    Column("STATE"),
    Column("ACCEPTED", drop_rank=2),
    Column("TOOK", right=True),
    Column("REASON", share=3, optional=True),
    sheet.COMMAND,
]
_UNTITLED = [column._replace(title="") for column in _COLUMNS]


@click.command("list")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@states_flag("Only those in this state.", list(State))
@queue_flag("Only this queue's.")
@owner_flag
@click.option("--since", type=PAST, help="Leave out what had ended by then, as in 1h or 03:00.")
@click.option(
    "--all", "everything", is_flag=True, help=f"Not just the last {_NEWEST} on a terminal."
)
@json_flag
@path_flags
def command(
    names: tuple[str, ...],
    states: tuple[str, ...],
    queue: str | None,
    owner: int | None,
    since: float | None,
    everything: bool,
    as_json: bool,
) -> None:
    """List tasks and batches, oldest first.

    A NAME, which may be a glob, gives every run of that name. --json has a batch's own record only
    if a NAME matches it, as '*' does.

    \b
    Example:
      spoold list 'backup*' --since 7d --state failed
    """
    session = Session(where())
    session.warn_if_stale()
    only = Filter(states, queue, names, since, owner)
    if as_json:
        pages = session.pages(only)
        _print_json([task for task in page if names or task.kind != "batch"] for page in pages)
    elif everything or not sys.stdout.isatty():
        printing.show(_grids(session.pages(only)))
    else:
        found = _newest(session, only)
        earlier = [Cell("Earlier ones: --all", "dim")] if len(found) > _NEWEST else []
        printing.show([*_grids([found[-_NEWEST:]]), *earlier])


def _newest(session: Session, only: Filter) -> list[TaskSummary]:
    """Look ever further back, until there are more tasks than are shown, or there are no more."""
    last = session.last_id()
    reach = 2 * _NEWEST
    while True:
        found = list(session.tasks(only, max(last - reach, 0)))
        if len(found) > _NEWEST or reach >= last:
            return found
        reach *= 4


def _print_json(pages: Iterable[list[TaskSummary]]) -> None:
    """Print an array with a task a line, as they come: there may be millions."""
    encode = json.JSONEncoder(check_circular=False).encode
    separator = "[\n"
    for page in filter(None, pages):
        print(separator + ",\n".join(map(encode, map(document, page))), end="", flush=True)
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def _grids(pages: Iterable[list[TaskSummary]]) -> Iterator[Grid]:
    pages = filter(None, pages)
    yield Grid(_COLUMNS, _rows(next(pages, [])))
    for page in pages:
        yield Grid(_UNTITLED, _rows(page))


def _rows(tasks: list[TaskSummary]) -> list[tuple[Cell | str, ...]]:
    shown = slice(5, 16) if sys.stdout.isatty() else slice(None)  # without the year and seconds
    return [
        (
            str(task.id),
            task.name,
            task.queue,
            sheet.state(task.state),
            sheet.moment(task.accepted_at)[shown],
            sheet.span(task.started_at, task.ended_at),
            task.reason or "",
            "(a batch)" if task.kind == "batch" else task.command_line or "",
        )
        for task in tasks
    ]
