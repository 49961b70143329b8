"""The keys of the config file. These tables drive its reader and its reference page."""

import re
import shlex

from spoold.config import hot_folder
from spoold.config.key import Key
from spoold.model import cron, names, values, window
from spoold.output.stream import MIN_LIMIT

MAX_SLOTS = 10_000
BACKENDS = ("local", "slurm")

_ADDRESS = re.compile(r"\w[\w.+='-]{0,127}(@[\w.-]{1,253})?", re.ASCII)
_MOST_ADDRESSES = 20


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


def addresses(value: object) -> list[str]:
    """Read mail addresses. None of them can be taken for a flag, a file or a program."""
    parts = value if isinstance(value, list) else [value]
    found = [
        address
        for part in parts
        if part != ""
        for address in re.split(r"[\s,;]+", values.word(part))
        if address
    ]
    for address in found:
        if not _ADDRESS.fullmatch(address):
            raise values.BadValue(address, 'a user or a bare address such as "ops@example.org"')
    if len(found) > _MOST_ADDRESSES:
        raise values.BadValue(found, f"a list of up to {_MOST_ADDRESSES} addresses")
    return [*dict.fromkeys(found)]


def _job_command(value: object) -> str:
    command = values.word(values.word(value).strip())
    if names.is_batch(command) and len(command.split()) == 1:
        return values.absolute_path(command)
    return command


DAEMON_KEYS = {
    "stop_timeout": Key(values.duration, "How long a stop waits for running tasks.", "60s"),
    "max_output_total": Key(
        values.size_from(MIN_LIMIT, "1K"),
        "How much output is kept in all. That of the oldest successes goes first.",
        "a tenth of the file system",
    ),
}

ALERT_KEYS = {
    "mail_to": Key(
        addresses,
        'Who is mailed the report of a failure, through sendmail; "": nobody.',
        "the task's MAILTO, else its user, in the system's daemon and without on_failure",
    ),
    "on_failure": Key(_hook, "A shell command to run, with a report on stdin, after a failure."),
    "on_success": Key(_hook, "A shell command to run, with a report on stdin, after a success."),
}

QUEUE_KEYS = {
    "slots": Key(values.whole(1, MAX_SLOTS), "How many tasks run at once.", "the usable CPUs"),
    "settle": Key(
        values.duration,
        "How long a dropped file must stay unchanged. An inherited value never lowers the default.",
        "200ms; 5s for data written in place; 1m for empty data, and on NFS, SMB and FUSE",
    ),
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
    **ALERT_KEYS,
    "backend": Key(_backend, "Where tasks run: local or slurm.", "local"),
    **hot_folder.KEYS,
}

JOB_KEYS = {
    "command": Key(
        _job_command, "A shell command, or the absolute path of a .tasks file or a directory."
    ),
    "schedule": Key(
        cron.parse, "When it runs, in local time: cron's five fields, or @hourly, @daily and so on."
    ),
    "expect": Key(values.duration, "Alert if no run has succeeded for this long; 0: never."),
    "queue": Key(values.word, "The queue in which the command runs, as a drop would.", "default"),
    "owner": Key(values.word, "Whose tasks of its name count, beside root's.", "the queue's user"),
    **{name: key._replace(default="the queue's") for name, key in ALERT_KEYS.items()},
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
