"""The table that `spoold jobs` shows."""

import time

from spoold.cli.views import sheet
from spoold.cli.views.sheet import Cell, Column, Grid
from spoold.model.task import FAILURES, State
from spoold.protocol.jobs import JobRun, JobStatus
from spoold.reporting import text

_BARS = "▁▂▃▄▅▆▇█"
_CHARTED = 14
_COLUMNS = [
    Column("NAME", share=3, cuts_middle=True),
    Column("SCHEDULE", share=2, drop_rank=3),
    Column("NEXT"),
    Column("LAST RUN"),
    Column("TOOK", right=True, drop_rank=2),
    Column("LAST SUCCESS"),
]


def grid(jobs: list[JobStatus], *, charts: bool) -> Grid:
    """Return a row for each job. With `charts`, times are short and recent runs are drawn."""
    columns = [*_COLUMNS, Column("RECENT")] if charts else _COLUMNS
    return Grid(columns, [_row(job, charts)[: len(columns)] for job in jobs])


def chart(runs: list[JobRun]) -> str:
    """Draw a character a run: a bar as tall as a success was long, x for a failure, else a dot."""
    runs = runs[-_CHARTED:]
    longest = max((run.duration or 0 for run in runs if run.state == State.SUCCEEDED), default=0)
    return "".join(_symbol(run, longest or 1) for run in runs)


def _symbol(run: JobRun, longest: float) -> str:
    if run.state == State.SUCCEEDED:
        return _BARS[round((run.duration or 0) / longest * (len(_BARS) - 1))]
    return "x" if run.state in FAILURES else "·"


def _row(job: JobStatus, is_short: bool) -> list[Cell | str]:
    now = time.time()
    due, success = sheet.moment(job.next_at), sheet.moment(job.last_success_at)
    if is_short and job.next_at:
        due = f"in {text.duration(max(job.next_at - now, 1))}"
    if job.paused:
        due = "paused"
    if job.paused_until:
        left = text.duration(max(job.paused_until - now, 1))
        due += f" for {left}" if is_short else f" until {sheet.moment(job.paused_until)}"
    if is_short and job.last_success_at:
        success = f"{text.duration(max(round(now - job.last_success_at), 1))} ago"
    if job.overdue:
        success = f"overdue: {success if job.last_success_at else 'never'}"
    return [
        job.name,
        job.schedule or "-",
        Cell(due, "yellow" if job.paused else ""),
        sheet.state(job.last_state) if job.last_state else "-",
        "-" if job.last_duration is None else text.duration(job.last_duration),
        Cell(success, "bold red" if job.overdue else ""),
        Cell(chart(job.runs), "cyan"),
    ]
