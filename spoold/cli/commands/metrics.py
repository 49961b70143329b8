"""`spoold metrics`: the daemon's figures for Prometheus."""

import os
import stat
import sys

import click

from spoold.cli.flags import path_flags, where
from spoold.cli.session import Session
from spoold.errors import Refusal, TimedOut
from spoold.protocol.queries import Metrics
from spoold.protocol.reports import MetricsReport
from spoold.protocol.transport import PATIENCE


@click.command("metrics")
@click.option(
    "--output",
    metavar="FILE",
    default="-",
    type=click.Path(dir_okay=False, readable=False),
    help="Replace FILE with them in one step, and let everyone read it.",
)
@path_flags
def command(output: str) -> None:
    """Print metrics for Prometheus.

    \b
    Example:
      spoold metrics --output /var/lib/prometheus/node-exporter/spoold.prom
    """
    paths = where()
    try:
        session = Session(paths)
        with session.transport.within(PATIENCE):
            figures = session.read(Metrics())
    except Refusal as refusal:
        _publish(None, output)  # or the last file would go on saying that all is well
        if isinstance(refusal, TimedOut):
            raise TimedOut(f"the daemon at {paths.socket} does not answer.") from None
        raise
    _publish(figures, output)


def _publish(figures: MetricsReport | None, output: str) -> None:
    from prometheus_client import generate_latest, write_to_textfile

    from spoold.cli.views.exposition import Exposition

    if output == "-":
        sys.stdout.buffer.write(generate_latest(Exposition(figures)))
        return
    # The new file is renamed into place, which would destroy a /dev/null or a /dev/stdout.
    if os.path.lexists(output) and not stat.S_ISREG(os.lstat(output).st_mode):
        raise Refusal(f"{output} is not a regular file, so it cannot be replaced.")
    os.umask(0o022)
    try:
        write_to_textfile(output, Exposition(figures))
    except OSError as error:
        raise Refusal(f"{output} cannot be written: {error.strerror}.") from None
