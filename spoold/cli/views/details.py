"""The blocks that `show` is made of."""

from collections.abc import Callable, Iterator

from spoold.cli.views import sheet
from spoold.cli.views.sheet import Block, Cell, Column, Grid
from spoold.model.options import OPTIONS
from spoold.model.task import State
from spoold.protocol.reports import AttemptSummary, OptionSetting, TaskDetails
from spoold.protocol.summary import TaskSummary
from spoold.reporting import text

_MOST_MEMBERS = 20
_BAR = 20  # columns, for the longest run


def blocks(details: TaskDetails) -> Iterator[Block]:
    task = details.task
    yield Cell(f"{'batch' if task.kind == 'batch' else 'task'} {task.id}: {task.name}", "bold")
    facts = [[Cell(label, "dim"), value] for label, value in _facts(details) if value]
    yield Grid([Column(""), Column("", share=1)], facts, wraps=True)
    if details.history:
        yield from ("", _attempts(details.history))
    if details.tasks and details.tasks.unsuccessful:
        yield from ("", _members(details.tasks.unsuccessful[:_MOST_MEMBERS]))
    if details.earlier:
        yield from ("", _runs([*details.earlier, task]))
    if details.stderr:
        yield from ("", Cell("The end of its stderr:", "bold"))
        yield from (f"  {line.expandtabs()}" for line in details.stderr)


def _facts(details: TaskDetails) -> Iterator[tuple[str, Cell | str | None]]:
    task = details.task
    yield "state", sheet.state(task.state)
    yield "reason", task.reason
    yield "waiting", details.waiting
    if details.place:
        yield "place", f"{details.place:,} in line"
    yield from ((label.replace("_", " "), fact) for label, fact in details.backend.items())
    if members := details.tasks:
        stage = f"; stage {members.stage} is on" if members.stage else ""
        ended = f"{members.ended:,} of {members.total:,} have ended"
        yield "tasks", f"{ended}, {members.succeeded:,} with success{stage}"
    if task.batch:
        yield "batch", f"{task.batch}, stage {task.stage}"
    yield "queue", task.queue
    other = details.submitter != details.user
    yield "user", details.user + (f", submitted by {details.submitter}" if other else "")
    if task.kind == "data":
        yield "file", details.file or "gone"
    yield "command", task.command_line
    yield "options", " ".join(_option(name, value) for name, value in details.options.items())
    yield "note", details.note
    times = {"accepted": task.accepted_at, "started": task.started_at, "ended": task.ended_at}
    yield from ((label, sheet.moment(moment)) for label, moment in times.items() if moment)
    yield "compared", _comparison(task, details.earlier)


def _option(name: str, value: OptionSetting) -> str:
    if isinstance(value, list):
        value = ",".join(value)
    elif isinstance(value, int | float) and OPTIONS[name].placeholder in ("DURATION", "SIZE"):
        value = (text.size if name == "memory" else text.duration)(value).replace(" ", "")
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"


def _comparison(task: TaskSummary, earlier: list[TaskSummary]) -> str | None:
    """Set the time that a run took beside the median of the earlier ones that succeeded."""
    times = sorted(_seconds(run) for run in earlier if run.state == State.SUCCEEDED)
    if not task.started_at or not times or not (usual := times[len(times) // 2]):
        return None
    so_far = "" if task.ended_at else " so far"
    return f"{_seconds(task) / usual:,.1f} times the usual {text.duration(usual)}{so_far}"


def _seconds(run: TaskSummary) -> float:
    return sheet.elapsed(run.started_at, run.ended_at) if run.started_at else 0


def _runs(runs: list[TaskSummary]) -> Grid:
    columns = [Column("RUN", right=True), Column("STATE"), Column("STARTED")]
    columns += [Column("TOOK", right=True), Column("", drop_rank=1)]
    longest = max(map(_seconds, runs)) or 1
    rows: list[list[Cell | str]] = [
        [
            str(run.id),
            sheet.state(run.state),
            sheet.moment(run.started_at),
            sheet.span(run.started_at, run.ended_at),
            Cell("█" * round(_BAR * _seconds(run) / longest), sheet.STATE_STYLES[run.state]),
        ]
        for run in runs
    ]
    return Grid(columns, rows)


def _attempts(attempts: list[AttemptSummary]) -> Grid:
    columns = [Column("TRY", right=True), Column("STATE"), Column("STARTED")]
    columns += [Column(title, right=True) for title in ("TOOK", "CPU", "MEMORY")]
    rows: list[list[Cell | str]] = [
        [
            str(each.number),
            sheet.state(each.state),
            sheet.moment(each.started_at)[5:],
            _or_dash(text.duration, each.duration)
            if each.ended_at
            else sheet.span(each.started_at),
            _or_dash(text.duration, each.cpu_time),
            _or_dash(text.size, each.peak_memory),
            "; ".join(filter(None, (each.reason, each.note))),
        ]
        for each in attempts
    ]
    return Grid([*columns, Column("REASON", share=1)], rows, wraps=True)


def _or_dash(spell: Callable[[float], str], value: float | None) -> str:
    return "-" if value is None else spell(value)


def _members(tasks: list[TaskSummary]) -> Grid:
    columns = [Column("ID", right=True), Column("DID NOT SUCCEED", share=1), Column("STATE")]
    rows: list[list[Cell | str]] = [
        [str(t.id), t.name, sheet.state(t.state), t.reason or "", t.command_line or ""]
        for t in tasks
    ]
    return Grid([*columns, Column("REASON", share=3), sheet.COMMAND], rows, wraps=True)
