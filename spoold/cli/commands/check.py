"""`spoold check`: finding the faults in a config or a state before the daemon does."""

import os
import time
from collections.abc import Iterator

import click

from spoold.cli.flags import path_flags, where
from spoold.cli.telling import tell
from spoold.config import accounts, links, reader, toml_files
from spoold.config.file import Config
from spoold.config.job import Job
from spoold.errors import BadConfig
from spoold.reporting.text import count, duration, printable

_NEXT_TIMES = 3


@click.command("check")
@click.argument("trial", metavar="[FILE]", required=False, type=click.Path(readable=False))
@path_flags
def command(trial: str | None) -> int:
    """Check the config, the directories and the state.

    Each fault comes with the way to mend it, and nothing is changed. If all is in order, it prints
    the queues and when each job is next due. FILE is tried as if it were installed: in place of
    the config if it is named spoold.toml, and otherwise as a drop-in. It also names the lines of
    the host's crontabs that spoold-cron misses, or that lack the bash they need.

    \b
    Example:
      sudo spoold check && sudo systemctl reload spoold
    """
    from spoold.daemon import checkup
    from spoold.jobs import takeover

    paths = where()
    if trial and not os.path.exists(trial):
        raise BadConfig(f"{trial}: there is no such file.")
    checkup.require_ours(paths)
    config = links.follow(paths, reader.load(paths, trial=trial))
    faults = [*checkup.faults(paths, config)]
    for message in dict.fromkeys(map(str, faults)):
        tell(message)
    if faults:
        return faults[0].status
    for path in toml_files.in_order(paths, trial):
        found = "is in order" if os.path.exists(path) else "is absent, so the defaults hold"
        print(printable(f"{path} {found}."))
    for line in _summary(config):
        print(printable(line))
    watched = {name for name, job in config.jobs.items() if not job.command}
    for note in [*checkup.notes(paths, config), *takeover.notes(watched)]:
        print(printable(f"note: {note}"))
    return 0


def _summary(config: Config) -> Iterator[str]:
    for name, queue in config.queues.items():
        slots = count(queue.slots, "slot")
        user = accounts.user_name(queue.uid)
        fate = "goes to its handler, which runs" if queue.hot_folder else "runs"
        yield f"queue {name}: {slots}; what is copied to {queue.spool} {fate} as {user}"
    for name, job in config.jobs.items():
        yield f"job {name}: {'; '.join(_plans(job))}"


def _plans(job: Job) -> Iterator[str]:
    if job.schedule:
        moments = job.schedule.upcoming(time.time(), _NEXT_TIMES)
        spelt = (time.strftime("%a %Y-%m-%d %H:%M", time.localtime(each)) for each in moments)
        yield f"next at {', '.join(spelt)}"
    else:
        yield "it has no schedule"
    if job.expect:
        yield f"a success is expected every {duration(job.expect)}"
