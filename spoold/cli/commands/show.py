import shlex
import sys
from collections.abc import Callable, Iterator

import click

from spoold import text
from spoold.cli.flags import json_flag, path_flags, task_argument, where
from spoold.cli.session import Session
from spoold.cli.views import printing, sheet
from spoold.cli.views.sheet import Block, Cell, Column, Grid
from spoold.model.options import OPTIONS
from spoold.protocol.documents import Document
from spoold.protocol.queries import Show, Source

_MOST_MEMBERS = 20


@click.command("show")
@task_argument()
@click.option("--script", is_flag=True, help="Print its script instead, exactly as it was given.")
@json_flag
@path_flags
def command(task: str, script: bool, as_json: bool) -> None:
    """Show why a task is not running, or how it went.

    If TASK matches several, --json gives an array.

    \b
    Example:
      spoold show backup.sh
    """
    session = Session(where())
    session.warn_if_stale()
    ids = session.find([task])
    if script:
        sys.stdout.buffer.writelines(session.read(Source(each)).source for each in ids)
        return
    found = [session.read(Show(each)) for each in ids]
    if as_json:
        printing.show_json(found[0] if len(found) == 1 else found)
    else:
        printing.show([block for each in found for block in ("", *_blocks(each))][1:])


def _blocks(task: Document) -> Iterator[Block]:
    kind = "batch" if task["kind"] == "batch" else "task"
    yield Cell(f"{kind} {task['id']}: {task['name']}", "bold")
    facts = [[Cell(label, "dim"), value] for label, value in _facts(task) if value]
    yield Grid([Column(""), Column("", share=1)], facts, wraps=True)
    if task["history"]:
        yield ""
        yield _attempts(task["history"])
    if task["tasks"] and task["tasks"]["unsuccessful"]:
        yield ""
        yield _members(task["tasks"]["unsuccessful"][:_MOST_MEMBERS])
    if task["stderr"]:
        yield ""
        yield Cell("The end of its stderr:", "bold")
        yield from (f"  {line.expandtabs()}" for line in task["stderr"])


def _facts(task: Document) -> Iterator[tuple[str, Cell | str | None]]:
    yield "state", sheet.state(task["state"])
    yield "reason", task["reason"]
    yield "waiting", task["waiting"]
    yield from task["backend"].items()
    if members := task["tasks"]:
        stage = f"; stage {members['stage']} is on" if members["stage"] else ""
        ended = f"{members['ended']:,} of {members['total']:,} have ended"
        yield "tasks", f"{ended}, {members['succeeded']:,} with success{stage}"
    yield "batch", task["batch"] and f"{task['batch']}, stage {task['stage']}"
    yield "queue", task["queue"]
    other = task["submitter"] != task["user"]
    yield "user", task["user"] + (f", submitted by {task['submitter']}" if other else "")
    if command := task["command"]:
        yield "command", shlex.join(command) if task["kind"] == "command" else command[0]
    yield "options", " ".join(_option(name, value) for name, value in task["options"].items())
    yield "note", task["note"]
    for label in ("accepted", "started", "ended"):
        yield label, task[f"{label}_at"] and sheet.moment(task[f"{label}_at"])


def _option(name: str, value: object) -> str:
    if isinstance(value, list):
        value = ",".join(value)
    elif isinstance(value, int | float) and OPTIONS[name].placeholder in ("DURATION", "SIZE"):
        value = (text.size if name == "memory" else text.duration)(value).replace(" ", "")
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"


def _attempts(attempts: list[Document]) -> Grid:
    columns = [Column("TRY", right=True), Column("STATE"), Column("STARTED")]
    columns += [Column(title, right=True) for title in ("TOOK", "CPU", "MEMORY")]
    rows: list[list[Cell | str]] = [
        [
            str(each["number"]),
            sheet.state(each["state"]),
            sheet.moment(each["started_at"])[5:],
            _or_dash(text.duration, each["duration"])
            if each["ended_at"]
            else sheet.span(each["started_at"]),
            _or_dash(text.duration, each["cpu_time"]),
            _or_dash(text.size, each["peak_memory"]),
            "; ".join(filter(None, (each["reason"], each["note"]))),
        ]
        for each in attempts
    ]
    return Grid([*columns, Column("REASON", share=1)], rows, wraps=True)


def _or_dash(spell: Callable[[float], str], value: float | None) -> str:
    return "-" if value is None else spell(value)


def _members(tasks: list[Document]) -> Grid:
    columns = [Column("ID", right=True), Column("DID NOT SUCCEED", share=1), Column("STATE")]
    rows = [[str(t["id"]), t["name"], sheet.state(t["state"]), t["reason"]] for t in tasks]
    return Grid([*columns, Column("REASON", share=1)], rows, wraps=True)
