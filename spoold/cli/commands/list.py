import json
import sys
from collections.abc import Iterator
from itertools import islice

import click

from spoold.cli.flags import json_flag, path_flags, queue_flag, states_flag, where
from spoold.cli.session import Session
from spoold.cli.views import printing, sheet
from spoold.cli.views.sheet import Cell, Column, Grid
from spoold.model.task import State, Task
from spoold.protocol import documents

_NEWEST = 100
_PIECE = 1000
_COLUMNS = [
    Column("ID", right=True),
    Column("NAME", share=3, names=True),
    Column("QUEUE", share=1, names=True, spare=1),
    Column("STATE"),
    Column("ACCEPTED", spare=2),
    Column("TOOK", right=True),
    Column("REASON", share=3),
]


@click.command("list")
@states_flag("Only those in this state.", list(State))
@queue_flag("Only this queue's.")
@click.option(
    "--all", "everything", is_flag=True, help=f"Not just the last {_NEWEST} on a terminal."
)
@json_flag
@path_flags
def command(states: tuple[str, ...], queue: str | None, everything: bool, as_json: bool) -> None:
    """List tasks, oldest first.

    \b
    Example:
      spoold list --state failed --queue backup
    """
    session = Session(where())
    session.warn_if_stale()

    def tasks(after: int = 0) -> Iterator[Task]:
        return (task for task in session.tasks(states, queue, after) if task.kind != "batch")

    if as_json:
        _print_json(tasks())
    elif everything or not sys.stdout.isatty():
        printing.show(_grids(tasks()))
    else:
        last, reach = session.last_id(), 2 * _NEWEST
        while len(found := list(tasks(max(last - reach, 0)))) <= _NEWEST and reach < last:
            reach *= 4
        earlier = [Cell("Earlier ones: --all", "dim")] if len(found) > _NEWEST else []
        printing.show([*_grids(iter(found[-_NEWEST:])), *earlier])


def _print_json(tasks: Iterator[Task]) -> None:
    """A task a line, as they come: there may be millions."""
    separator = "[\n"
    for task in tasks:
        sys.stdout.write(separator + json.dumps(documents.of_task(task)))
        separator = ",\n"
    print("[]" if separator == "[\n" else "\n]")


def _grids(tasks: Iterator[Task]) -> Iterator[Grid]:
    yield Grid(_COLUMNS, [*map(_row, islice(tasks, _PIECE))])
    while rows := [*map(_row, islice(tasks, _PIECE))]:
        yield Grid([column._replace(title="") for column in _COLUMNS], rows)


def _row(task: Task) -> list[Cell | str]:
    shown = documents.of_task(task)
    took = sheet.span(shown["started_at"], shown["ended_at"])
    accepted = sheet.moment(shown["accepted_at"])
    if sys.stdout.isatty():
        accepted = accepted[5:16]
    state = sheet.state(task.state)
    return [str(task.id), task.name, task.queue, state, accepted, took, task.reason or ""]
