"""`spoold jobs`: the names that recur, and how their runs have gone."""

import sys

import click

from spoold.cli.flags import json_flag, path_flags, where
from spoold.cli.session import Session
from spoold.cli.telling import tell
from spoold.cli.views import job_table, printing
from spoold.protocol.jobs import ListJobs
from spoold.reporting.text import count


@click.command("jobs")
@json_flag
@path_flags
def command(as_json: bool) -> None:
    """Show each job: when it last succeeded, and when it is next due.

    The configured jobs come first, and then each other name that has had several runs. On a
    terminal, a small chart gives the durations of the last runs.

    \b
    Example:
      spoold jobs --json | jq -r '.[] | select(.overdue).name'
    """
    session = Session(where())
    session.warn_if_stale()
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
