"""The arguments that a queue's settings and a task's options give to Slurm's commands."""

import math
import re
from pathlib import Path

from spoold.config.file import Slurm
from spoold.model.launch import Launch
from spoold.model.options import Options

# Read once, so that it stays in step with this code when an upgrade replaces the file.
WRAPPER = Path(__file__).with_name("wrapper.sh").read_bytes()

_PARTITION = re.compile(r"^\S+?(\*?)\|(?:infinite|(?:(\d+)-)?(?:(\d+):)?(\d+):\d+)$", re.MULTILINE)


def sbatch(
    settings: Slurm, needs: Launch | Options, name: str, max_minutes: int | None = None
) -> list[str]:
    """Return the command. A task's options override the queue's arguments, and those our own."""
    argv = ["sbatch", "--propagate=NONE"]  # the daemon's resource limits are not the task's
    if needs.timeout:
        # The wrapper enforces the timeout. This helps Slurm to plan, and should come later. But a
        # job that asks for more than its partition allows would never start.
        minutes = math.ceil((needs.timeout + needs.kill_after) / 60) + 1
        argv.append(f"--time={min(minutes, max_minutes or minutes)}")
    if settings.partition:
        argv.append(f"--partition={settings.partition}")
    if settings.account:
        argv.append(f"--account={settings.account}")
    argv += settings.sbatch
    # sbatch refuses two ways of asking for one thing.
    if needs.cpu or needs.weight > 1:
        argv = _take(argv, "--cpus-per-gpu")[1]
        argv.append(f"--cpus-per-task={max(math.ceil(needs.cpu or 1), needs.weight)}")
    if needs.memory:
        argv = _take(argv, "--mem-per-cpu", "--mem-per-gpu")[1]
        argv.append(f"--mem={math.ceil(needs.memory / (1 << 20))}M")
    return [*argv, "--parsable", "--no-requeue", "--export=ALL", f"--job-name={name}"]


def placing(job_dir: str) -> list[str]:
    """Return the arguments that have a job start, and log, in its directory."""
    log = f"{job_dir.replace('%', '%%')}/slurm.log"  # Slurm reads it as a pattern
    return [f"--chdir={job_dir}", f"--output={log}", f"--error={log}"]


def clusters(settings: Slurm) -> str | None:
    """Return the clusters that a queue submits to, if not the one that this host belongs to."""
    return _take(settings.sbatch, "--clusters", "--cluster", "-M")[0]


def on(names: str | None) -> list[str]:
    """Return the arguments that lead any of Slurm's commands to these clusters."""
    return [f"--clusters={names}"] if names else []


def sinfo(settings: Slurm) -> list[str]:
    """Return the command whose output `max_time` reads."""
    which = f"--partition={named}" if (named := _partitions(settings)) else "--all"
    return ["sinfo", "--noheader", "--format=%P|%l", which, *on(clusters(settings))]


def max_time(settings: Slurm, listing: str) -> int | None:
    """Return the longest MaxTime of a queue's partitions in minutes, or None if there is none."""
    limits = [
        (int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes or 0)
        for is_default, days, hours, minutes in _PARTITION.findall(listing)
        if is_default or _partitions(settings)
    ]
    return max(limits) if limits and all(limits) else None


def _partitions(settings: Slurm) -> str | None:
    return _take(settings.sbatch, "--partition", "-p")[0] or settings.partition


def _take(arguments: list[str], *spellings: str) -> tuple[str | None, list[str]]:
    """Return the last value of an option, and the arguments without it."""
    from argparse import ArgumentParser  # here, or each daemon without Slurm would hold it

    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(*spellings, dest="value", nargs="?")
    found, rest = parser.parse_known_args(arguments)
    return found.value, rest
