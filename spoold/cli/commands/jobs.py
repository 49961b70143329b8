"""`spoold jobs`: the names that recur, and how their runs have gone."""

import sys

import click

from spoold.cli.flags import DURATION, json_flag, path_flags, where
from spoold.cli.session import Session
from spoold.cli.telling import tell
from spoold.cli.views import job_table, printing, sheet
from spoold.protocol.documents import timestamp
from spoold.protocol.jobs import ListDueTimes, ListJobs
from spoold.reporting.text import count, duration


@click.command("jobs")
@click.option("--next", "span", type=DURATION, help="List each run that is due within this span.")
@json_flag
@path_flags
def command(span: float | None, as_json: bool) -> None:
    """Show each job: when it last succeeded, and when it is next due.

    The configured jobs come first, in order of their next due time, and then each other name that
    has had several runs. On a terminal, a small chart gives the durations of the last runs.

    \b
    Example:
      spoold jobs --next 12h
      spoold jobs --json | jq -r '.[] | select(.overdue).name'
    """
    session = Session(where())
    session.warn_if_stale()
    if span is None:
        _show_jobs(session, as_json)
    else:
        _show_due_runs(session, span, as_json)


def _show_due_runs(session: Session, span: float, as_json: bool) -> None:
    by_job = session.read(ListDueTimes(span)).by_job
    runs = sorted((moment, name) for name, times in by_job.items() for moment in times)
    if as_json:
        printing.show_json([{"name": name, "at": timestamp(moment)} for moment, name in runs])
    elif runs:
        columns = [sheet.Column("DUE"), sheet.Column("NAME", share=1, cuts_middle=True)]
        printing.show([sheet.Grid(columns, [[sheet.moment(at), name] for at, name in runs])])
    else:
        tell(f"no run is due within {duration(span)}.")


def _show_jobs(session: Session, as_json: bool) -> None:
    found, left_out = session.read(ListJobs())
    if as_json:
        printing.show_json(found)
    elif found:
        printing.show([job_table.grid(found, charts=sys.stdout.isatty())])
    else:
        tell("there are no jobs. Add a [jobs.NAME] table to the config, and run: spoold reload")
    if left_out:
        note = f"{count(left_out, 'name')} whose runs are older are left out"
        tell(f"{note}. See one with: spoold list NAME")
