"""`spoold timeline`: a chart of slots against time."""

import shutil
import sys
from pathlib import Path

import click

from spoold.cli.flags import PAST, path_flags, queue_flag, task_argument, where
from spoold.cli.session import Session
from spoold.cli.views import printing
from spoold.cli.views.chart import characters, layout, picture
from spoold.errors import Refusal
from spoold.protocol.bars import MAX_BARS, TimelineReport
from spoold.protocol.queries import Timeline


@click.command("timeline")
@task_argument("[TASK]")
@click.option("--since", type=PAST, help="Begin then, as in 1h or 03:00.")
@queue_flag("Only this queue.")
@click.option(
    "--svg",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    help="Draw it as a picture in FILE, or on stdout for -.",
)
@path_flags
def command(task: str | None, since: float | None, queue: str | None, svg: str | None) -> None:
    """Chart the slots against time.

    With no TASK and no --since, it shows the latest spell of work.

    \b
    Example:
      spoold timeline nightly.tasks --svg nightly.svg
    """
    session = Session(where())
    if task is None:
        record = session.read(Timeline(None, since or 0, queue))
    else:
        record = _of_tasks(session, session.find([task]), since or 0, queue)
    if task is None and since is None:
        chart = layout.of_latest_spell(record)
    else:
        chart = layout.arrange(record, since or 0)
    if svg is None:
        printing.show(characters.draw(chart, shutil.get_terminal_size().columns))
    elif svg == "-":
        sys.stdout.buffer.write(picture.draw(chart))
    else:
        Path(svg).write_bytes(picture.draw(chart))


def _of_tasks(session: Session, ids: list[int], since: float, queue: str | None) -> TimelineReport:
    if len(ids) > MAX_BARS:
        raise Refusal(f"a chart holds {MAX_BARS:,} tasks, and {len(ids):,} match. Narrow it.")
    whole = session.read(Timeline(ids[0], since, queue))
    for each in ids[1:]:
        if len(whole.bars) >= MAX_BARS:
            return whole._replace(cut=True)
        part = session.read(Timeline(each, since, queue))
        whole.bars.extend(part.bars)
        title = f"{len(ids):,} tasks or batches"
        whole = whole._replace(title=title, cut=whole.cut or part.cut)
    return whole
