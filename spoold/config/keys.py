"""The keys of the config file. These tables drive its reader and its reference page."""

import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from spoold.config import accounts
from spoold.model import values
from spoold.runner.output import MIN_LIMIT

MAX_SLOTS = 10_000
BACKENDS = ("local", "slurm")


class Key(NamedTuple):
    parse: Callable[[object], Any]
    meaning: str
    default: str = "none"  # as the manual words it
    inherited: bool = True


def _command(value: object) -> list[str]:
    try:
        if words := values.words(value) if type(value) is list else shlex.split(values.word(value)):
            return words
    except ValueError:
        pass
    raise values.BadValue(value, 'a command such as "/bin/bash -e"')


def _backend(value: object) -> str:
    if value not in BACKENDS:
        raise values.BadValue(value, " or ".join(f'"{name}"' for name in BACKENDS))
    return str(value)


def _hook(value: object) -> str | None:
    return None if value == "" else values.word(value)


DAEMON_KEYS = {
    "stop_timeout": Key(values.duration, "How long a stop waits for running tasks.", "60s"),
}

QUEUE_KEYS = {
    "slots": Key(values.whole(1, MAX_SLOTS), "How many tasks run at once.", "the usable CPUs"),
    "settle": Key(values.duration, "How long a dropped file must stay unchanged.", "200ms"),
    "keep": Key(values.duration, "How long an ended task and its output are kept.", "30d"),
    "spool": Key(values.absolute_path, "The queue's directory.", "by its name", inherited=False),
    "user": Key(accounts.user_id, "Whom dropped files run as.", "the daemon's", inherited=False),
    "group": Key(
        accounts.group_id,
        "A group that may drop files too, and so act as the user, who must be named.",
        inherited=False,
    ),
    "shell": Key(_command, "What runs a script that has no #! line.", "bash, else sh"),
    "max_output": Key(
        values.size_from(MIN_LIMIT, "1K"),
        "How much is kept of each stream of an attempt: its head and its tail.",
        "1GiB",
    ),
    "max_load": Key(values.positive, "Start nothing while the one-minute load is above this."),
    "min_free_memory": Key(values.size, "Start nothing while less memory than this is available."),
    "on_failure": Key(_hook, "A shell command to run, with a report on stdin, after a failure."),
    "backend": Key(_backend, "Where tasks run: local or slurm.", "local"),
}

SLURM_KEYS = {
    "partition": Key(values.word, "The partition to submit to.", "the cluster's"),
    "account": Key(values.word, "The account to charge.", "the user's"),
    "sbatch": Key(_command, "Further arguments for sbatch."),
    "directory": Key(
        values.absolute_path,
        "A place that the nodes share, for scripts, output and results.",
        "slurm/ in the state directory",
    ),
}
