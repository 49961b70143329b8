"""The blocks that `status` and `top` are made of."""

import math
from collections.abc import Iterator

from spoold import text
from spoold.cli.views import sheet
from spoold.cli.views.sheet import Block, Cell, Column, Grid
from spoold.model.task import FAILURES
from spoold.protocol.documents import Document

_QUEUES = [
    Column("QUEUE", share=1, names=True),
    Column("SLOTS", right=True),
    Column("RUNNING", right=True, spare=3),
    Column("QUEUED", right=True),
    Column("DROPPED", right=True, spare=2),
    Column("SUCCEEDED", right=True, spare=1),
    Column("FAILED", right=True),
    Column("PER MIN", right=True),
    Column("LEFT", right=True),
]
_RUNNING = [
    Column("ID", right=True),
    Column("RUNNING", share=3, names=True),
    Column("QUEUE", share=1, names=True),
    Column("SLOT", right=True, spare=1),
    Column("FOR", right=True),
]
_FAILURES = [
    Column("ID", right=True),
    Column("LAST FAILURES", share=1, names=True),
    Column("STATE"),
    Column("AGO", right=True),
    Column("REASON", share=1),
]


def health(status: Document) -> list[Cell]:
    daemon = status["daemon"]
    if daemon["state"] == "down":
        state = Cell("spoold is not running. This is the state that it left.", "bold yellow")
    else:
        state = Cell(f"spoold is {daemon['state']} (process {daemon['pid']})", "bold")
    if not status["everyones"]:
        state = state._replace(text=f"{state.text}. These are your own tasks; sudo shows all.")
    return [state, *(Cell(f"trouble: {trouble}", "bold red") for trouble in status["troubles"])]


def queues(status: Document) -> Iterator[Block]:
    rows = [_queue_row(queue) for queue in status["queues"]]
    yield Grid(_QUEUES[: len(rows[0])], rows)
    for queue in status["queues"]:
        if queue["obstacle"] and status["daemon"]["state"] != "stopping":
            yield Cell(f"{queue['name']}: nothing starts, because {queue['obstacle']}", "yellow")


def _queue_row(queue: Document) -> list[Cell | str]:
    counts = queue["counts"]
    failed = sum(counts[state] for state in FAILURES)
    return [
        queue["name"],
        f"{queue['taken']}/{queue['slots']}",
        _number(counts["running"], "running"),
        _number(counts["queued"], "queued"),
        _number(queue["dropped"], "queued"),
        _number(counts["succeeded"], "succeeded"),
        _number(failed, "failed"),
        *(_pace(queue["per_minute"], queue["seconds_left"]) if "per_minute" in queue else ()),
    ]


def _pace(rate: float | None, left: float | None) -> tuple[str, str]:
    return (
        "-" if rate is None else f"{rate:,.{0 if rate >= 10 else 1 if rate >= 0.1 else 2}f}",
        "-" if left is None else f"~{text.duration(math.ceil(left))}",
    )


def _number(number: int, state: str) -> Cell:
    return Cell(f"{number:,}", sheet.STATE_STYLES[state] if number else "dim")


def running(status: Document, most: int) -> Iterator[Block]:
    if not (tasks := status["running"]):
        return
    yield ""
    yield Grid(
        _RUNNING,
        [
            [
                str(t["id"]),
                t["name"],
                t["queue"],
                str(t["slot"] or "-"),
                sheet.span(t["started_at"]),
            ]
            for t in tasks[:most]
        ],
    )
    if len(tasks) > most:
        yield Cell(f"and {len(tasks) - most:,} more", "dim")


def failures(status: Document, most: int) -> Iterator[Block]:
    if not (tasks := status["failures"][:most]):
        return
    yield ""
    yield Grid(
        _FAILURES,
        [
            [
                str(t["id"]),
                t["name"],
                sheet.state(t["state"]),
                sheet.span(t["ended_at"]),
                t["reason"],
            ]
            for t in tasks
        ],
    )


def left_alone(status: Document) -> Iterator[Block]:
    for queue in status["queues"]:
        if files := queue["left_alone"]:
            yield ""
            yield f"Left alone in {queue['spool']}:"
            rows = [[Cell(f"  {file['name']}"), Cell(file["reason"], "dim")] for file in files]
            yield Grid([Column("", share=1, names=True), Column("", share=2)], rows)
            if more := queue["left_alone_count"] - len(files):
                yield Cell(f"  and {text.count(more, 'more file')}", "dim")
