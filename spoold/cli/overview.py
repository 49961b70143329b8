"""The blocks that `status` and `top` are made of."""

from collections.abc import Iterator

from spoold import text
from spoold.cli import sheet
from spoold.cli.sheet import Block, Cell, Column, Grid
from spoold.model.task import FAILURES
from spoold.protocol.documents import Document


def health(status: Document) -> Iterator[Block]:
    daemon = status["daemon"]
    if daemon["state"] == "down":
        yield Cell("spoold is not running. This is the state that it left.", "bold yellow")
    else:
        yield Cell(f"spoold is {daemon['state']} (process {daemon['pid']})", "bold")
    for trouble in status["troubles"]:
        yield Cell(f"trouble: {trouble}", "bold red")


def queues(status: Document) -> Iterator[Block]:
    titles = ["SLOTS", "RUNNING", "QUEUED", "DROPPED", "SUCCEEDED", "FAILED"]
    columns = [Column("QUEUE", share=1), *(Column(title, right=True) for title in titles)]
    yield Grid(columns, [_queue_row(queue) for queue in status["queues"]])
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
    ]


def _number(number: int, state: str) -> Cell:
    return Cell(f"{number:,}", sheet.STATE_STYLES[state] if number else "dim")


def running(status: Document, most: int) -> Iterator[Block]:
    if not (tasks := status["running"]):
        return
    yield ""
    columns = [Column("ID", right=True), Column("RUNNING", share=3), Column("QUEUE", share=1)]
    yield Grid(
        [*columns, Column("SLOT", right=True), Column("FOR", right=True)],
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
    columns = [Column("ID", right=True), Column("LAST FAILURES", share=2), Column("STATE")]
    yield Grid(
        [*columns, Column("AGO", right=True), Column("REASON", share=3)],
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
            yield Grid([Column("", share=1), Column("", share=2)], rows)
            if more := queue["left_alone_count"] - len(files):
                yield Cell(f"  and {text.count(more, 'more file')}", "dim")
