"""The keys of the config file. These tables drive its reader and its reference page."""

import shlex

from spoold.config import hot_folder
from spoold.config.key import Key
from spoold.model import values, window
from spoold.runner.output import MIN_LIMIT

MAX_SLOTS = 10_000
BACKENDS = ("local", "slurm")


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
    "max_output_total": Key(
        values.size_from(MIN_LIMIT, "1K"),
        "How much output is kept in all. That of the oldest successes goes first.",
        "a tenth of the file system",
    ),
}

QUEUE_KEYS = {
    "slots": Key(values.whole(1, MAX_SLOTS), "How many tasks run at once.", "the usable CPUs"),
    "settle": Key(values.duration, "How long a dropped file must stay unchanged.", "200ms"),
    "keep": Key(values.duration, "How long an ended task and its output are kept.", "30d"),
    "spool": Key(values.absolute_path, "The queue's directory.", "by its name", inherited=False),
    "user": Key(values.word, "Whom dropped files run as.", "the daemon's", inherited=False),
    "group": Key(
        values.word,
        "With user: its members may drop files too, and so act as that user. "
        "Without: only they may submit or borrow, each as themselves.",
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
    "rate": Key(values.rate, 'At most so many starts in any such span, as in "10/m" or "100/2h".'),
    "window": Key(
        window.parse,
        'Start nothing outside these hours, as in "Mon-Fri 22:00-06:00"; one or a list.',
    ),
    "on_failure": Key(_hook, "A shell command to run, with a report on stdin, after a failure."),
    "backend": Key(_backend, "Where tasks run: local or slurm.", "local"),
    **hot_folder.KEYS,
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
