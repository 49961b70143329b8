"""The blocks that `status` and `top` are made of."""

import math
from collections.abc import Iterator, Mapping

from spoold.cli.views import sheet
from spoold.cli.views.sheet import Block, Cell, Column, Grid
from spoold.model.task import FAILURES, State
from spoold.protocol.reports import Pace, QueueStatus, RunningTask, StatusReport
from spoold.protocol.summary import TaskSummary
from spoold.reporting import text

_QUEUES = [
    Column("QUEUE", share=1, cuts_middle=True),
    Column("SLOTS", right=True),
    Column("RUNNING", right=True, drop_rank=3),
    Column("QUEUED", right=True),
    Column("DROPPED", right=True, drop_rank=2),
    Column("SUCCEEDED", right=True, drop_rank=1),
    Column("FAILED", right=True),
    Column("PER MIN", right=True),
    Column("LEFT", right=True),
]
_RUNNING = [
    Column("ID", right=True),
    Column("RUNNING", share=3, cuts_middle=True),
    Column("QUEUE", share=1, cuts_middle=True),
    Column("SLOT", right=True, drop_rank=1),
    Column("FOR", right=True),
    sheet.COMMAND,
]
_FAILURES = [
    Column("ID", right=True),
    Column("LAST FAILURES", share=3, cuts_middle=True),
    Column("STATE"),
    Column("AGO", right=True),
    Column("REASON", share=3),
    sheet.COMMAND,
]
_PROTECTION = {
    "full": "each write to a name in its spool is kept",
    "partial": "a script that is overwritten at once may be lost, and is then reported",
    "none": "a script that is overwritten before it is taken is lost unseen",
}


def health(status: StatusReport) -> list[Cell]:
    daemon = status.daemon
    if daemon.state == "down":
        state = Cell("spoold is not running. This is the state that it left.", "bold yellow")
    else:
        state = Cell(f"spoold is {daemon.state} (process {daemon.pid})", "bold")
    if not status.everyones:
        state = state._replace(text=f"{state.text}. These are your own tasks; sudo shows all.")
    return [state, *(Cell(f"trouble: {trouble}", "bold red") for trouble in status.troubles)]


def queues(status: StatusReport, paces: Mapping[str, Pace] | None = None) -> Iterator[Block]:
    rows = [[*_queue_row(q), *(_pace(paces[q.name]) if paces else ())] for q in status.queues]
    yield Grid(_QUEUES[: len(rows[0])], rows)
    for queue in status.queues:
        if queue.obstacle and status.daemon.state != "stopping":
            yield Cell(f"{queue.name}: nothing starts, because {queue.obstacle}", "yellow")


def _queue_row(queue: QueueStatus) -> list[Cell | str]:
    counts = queue.counts
    return [
        queue.name,
        f"{queue.taken}/{queue.slots}",
        _number(counts[State.RUNNING], State.RUNNING),
        _number(counts[State.QUEUED], State.QUEUED),
        _number(queue.dropped, State.QUEUED),
        _number(counts[State.SUCCEEDED], State.SUCCEEDED),
        _number(sum(counts[state] for state in FAILURES), State.FAILED),
    ]


def _pace(pace: Pace) -> tuple[str, str]:
    rate, left = pace
    return _rate(rate), "-" if left is None else f"~{text.duration(math.ceil(left))}"


def _rate(rate: float | None) -> str:
    if rate is None:
        return "-"
    if rate >= 10:
        return f"{rate:,.0f}"
    return f"{rate:.1f}" if rate >= 0.1 else f"{rate:.2f}"


def _number(number: int, state: str) -> Cell:
    return Cell(f"{number:,}", sheet.STATE_STYLES[state] if number else "dim")


def running(status: StatusReport, most: int) -> Iterator[Block]:
    if not status.running:
        return
    yield ""
    yield Grid(_RUNNING, [*map(_running_row, status.running[:most])])
    if (more := len(status.running) - most) > 0:
        yield Cell(f"and {more:,} more", "dim")


def _running_row(running: RunningTask) -> list[Cell | str]:
    task, slot, held_by = running
    what = Cell(f"held by {held_by}", "yellow") if held_by else task.command_line or ""
    took = sheet.span(task.started_at)
    return [str(task.id), task.name, task.queue, str(slot or "-"), took, what]


def failures(status: StatusReport, most: int) -> Iterator[Block]:
    if tasks := status.failures[:most]:
        yield ""
        yield Grid(_FAILURES, [*map(_failure_row, tasks)])


def _failure_row(task: TaskSummary) -> list[Cell | str]:
    state, ago = sheet.state(task.state), sheet.span(task.ended_at)
    return [str(task.id), task.name, state, ago, task.reason or "", task.command_line or ""]


def arriving(status: StatusReport) -> Iterator[Block]:
    if queues := [queue for queue in status.queues if queue.arriving]:
        yield ""
        yield from (f"Arriving in {q.spool}: {text.some(q.arriving, q.dropped)}" for q in queues)


def notes(status: StatusReport) -> Iterator[Block]:
    """Yield what an administrator should know, though it is no trouble."""
    yield ""
    used, limit = map(text.size, status.output)
    yield Cell(f"stored output takes {used} of {limit}.", "dim")
    alike: dict[tuple[str, str | None], list[str]] = {}
    for queue in status.queues:
        if queue.protection and queue.spool_used:
            alike.setdefault((queue.protection, queue.protection_cause), []).append(queue.name)
    for (level, cause), names in alike.items():
        why = f", because {cause}" if cause else ""
        line = f"protection is {level} in {text.some(names)}{why}: {_PROTECTION[level]}."
        yield Cell(line, "dim" if level == "full" else "yellow")
    if status.unheard:
        yield Cell(status.unheard, "yellow")


def left_alone(status: StatusReport) -> Iterator[Block]:
    for queue in status.queues:
        if files := queue.left_alone:
            yield ""
            yield f"Left alone in {queue.spool}:"
            rows = [[Cell(f"  {file.name}"), Cell(file.reason, "dim")] for file in files]
            yield Grid([Column("", share=1, cuts_middle=True), Column("", share=2)], rows)
            if more := queue.left_alone_count - len(files):
                yield Cell(f"  and {text.count(more, 'more file')}", "dim")
