"""`spoold import-crontab`: a crontab's lines as jobs."""

import sys
from typing import BinaryIO

import click

from spoold.cli.telling import tell
from spoold.config.toml_files import MAX_SIZE
from spoold.errors import Refusal

_MOST_LINES = 10_000


@click.command("import-crontab")
@click.option("--as", "user", metavar="USER", help="It is USER's own, and has no user column.")
@click.argument("file", type=click.File("rb"))
def command(user: str | None, file: BinaryIO) -> int:
    """Print a crontab's lines as jobs, in TOML.

    The jobs do what cron did, and nothing is changed until you add them to the config. A line that
    cannot be carried over is named on stderr, and the status is 1. FILE may be - for stdin.

    \b
    Example:
      crontab -l | spoold import-crontab --as "$USER" -
    """
    from spoold.jobs import crontab, importer

    content = file.read(MAX_SIZE + 1)
    if len(content) > MAX_SIZE or content.count(b"\n") > _MOST_LINES:
        limit = f"{MAX_SIZE >> 20} MiB or {_MOST_LINES:,} lines"
        raise Refusal(f"{file.name} has more than {limit}. Import it in parts.")
    if b"\0" in content:
        raise Refusal(f"{file.name} is not UTF-8 text. Save it as UTF-8.")
    jobs = importer.Importer([*crontab.read(content, has_users=not user)], user)
    sys.stdout.buffer.write(jobs.toml().encode())
    for remark in jobs.remarks:
        tell(f"{'' if remark.is_error else 'note: '}{file.name}:{remark.number}: {remark.text}")
    return int(any(remark.is_error for remark in jobs.remarks))
