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
from spoold.config.toml_files import Trial
from spoold.errors import BadConfig, WrongUsage
from spoold.reporting.text import count, duration, printable

_NEXT_TIMES = 3


@click.command("check")
@click.argument("file", required=False, type=click.Path(readable=False))
@click.option("--as", "name", metavar="NAME", help="The name under which FILE is to be installed.")
@path_flags
def command(file: str | None, name: str | None) -> int:
    """Check the config, the directories and the state.

    Each fault comes with the way to mend it, and nothing is changed. If all is in order, it prints
    the queues and when each job is next due. FILE is tried as if it were installed: in place of
    the config if it is named spoold.toml, and otherwise as the drop-in of its name. It also names
    the lines of the host's crontabs that spoold-cron misses, or that lack the bash they need.

    \b
    Example:
      sudo spoold check && sudo systemctl reload spoold
      sudo spoold check /tmp/draft --as backup.toml
    """
    from spoold.daemon import checkup, notes
    from spoold.jobs import takeover

    paths = where()
    trial = _trial(file, name)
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
    for note in [*notes.notes(paths, config), *takeover.notes(watched)]:
        print(printable(f"note: {note}"))
    return 0


def _trial(file: str | None, name: str | None) -> Trial | None:
    if not file:
        if name is not None:
            raise WrongUsage("--as needs the FILE to try.")
        return None
    if not os.path.exists(file):
        raise BadConfig(f"{file}: there is no such file.")
    if name is None:
        return Trial(file, os.path.basename(file))
    base = os.path.basename(name)
    if "." not in base:
        base += ".toml"
    if base.startswith(".") or not base.endswith(".toml"):
        raise WrongUsage(f'--as: "{name}" would not be read. Give a name such as backup.toml.')
    return Trial(file, base)


def _summary(config: Config) -> Iterator[str]:
    for name, queue in config.queues.items():
        slots = count(queue.slots, "slot")
        user = accounts.user_name(queue.uid)
        fate = "goes to its handler, which runs" if queue.hot_folder else "runs"
        drops = f"what is copied to {queue.spool} {fate} as {user}"
        yield f"queue {name}: {slots}; {drops if queue.spool else 'it has no spool'}"
    for name, job in config.jobs.items():
        yield f"job {name}: {'; '.join(_plans(job))}"


def _plans(job: Job) -> Iterator[str]:
    if job.schedule and job.schedule.at_boot:
        yield "after each boot"
    if job.schedule and job.schedule.expressions:
        moments = job.schedule.upcoming(time.time(), _NEXT_TIMES)
        spelt = (time.strftime("%a %Y-%m-%d %H:%M", time.localtime(each)) for each in moments)
        yield f"next at {', '.join(spelt)}"
    if not job.schedule:
        yield "it has no schedule"
    if job.expect:
        yield f"a success is expected every {duration(job.expect)}"
