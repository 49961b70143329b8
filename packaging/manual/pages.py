"""What each page says, and in which order."""

from collections.abc import Iterable

import commands as cli
import tables
from blocks import Block, Code, Heading, Table
from spoold.config.reader import DAEMON_KEYS, JOB_KEYS, QUEUE_KEYS, SLURM_KEYS
from spoold.model.options import OPTIONS


def commands() -> list[Block]:
    return [*_usage(), *_task(), *_statuses(), *_environment(), *cli.by_section(), *_cron()]


def config() -> list[Block]:
    return [*_config_file(), *_paths(), *_keys(), *_values()]


def task_options() -> list[Block]:
    return [*_options(), *_header(), *_values()]


def spoold_1() -> list[Block]:
    return [
        Heading("Name"),
        "spoold - run jobs on a schedule, and the scripts that are copied into a directory",
        Heading("Synopsis"),
        "`spoold` [`--user` | `--root` DIR] COMMAND [ARGUMENT]...",
        Heading("Description"),
        *cli.introduction(),
        "A file is taken out of the directory once nothing has it open for writing and it has "
        "stopped changing. It needs no execute bit, and runs as the queue's user. Its output and "
        "its result are kept. A file named `*.tasks` is a batch: one shell command a line, with a "
        "line `wait` between stages.",
        Heading("Options"),
        *_usage(),
        *_task(),
        *cli.by_section(),
        *_cron(),
        *_statuses(),
        *_environment(),
        *_paths("Files"),
        Heading("See also"),
        "`spoold.toml`(5), `systemctl`(1), `xargs`(1)",
    ]


def spoold_toml_5() -> list[Block]:
    return [
        Heading("Name"),
        "spoold.toml - the config of spoold, and the options of its tasks",
        Heading("Description"),
        *_config_file(),
        *_keys(),
        Heading("Task options"),
        *_options(),
        *_header(),
        *_values(),
        *_paths("Files"),
        Heading("See also"),
        "`spoold`(1)",
    ]


def _usage() -> list[Block]:
    return [
        "A command talks to the system's daemon unless `--user` or `--root` chooses another. "
        "These two may stand before the command or after it.",
        cli.shared_flags(),
    ]


def _task() -> list[Block]:
    return [
        Heading("Naming a task"),
        "A TASK is the id of a task or a batch, a name, or a quoted glob such as `'import-*'`. "
        "A name means the newest task of that name, and a glob the newest of each name that it "
        "matches. A number is an id if a task has that id, and otherwise a name.",
        "A file that is dropped and not yet taken counts as the newest of its name. Naming a file "
        "that spoold leaves alone, such as an empty one, is an error.",
    ]


def _cron() -> list[Block]:
    return [
        Heading("spoold-cron"),
        "`spoold-cron -c LINE` is for `SHELL=/usr/bin/spoold-cron` in a crontab. It runs LINE with "
        "`SPOOLD_SHELL`, or else /bin/sh, as a submitted task with the caller's stdin. It gives "
        "back the task's output and exit status and nothing else. LINE may end in a comment such "
        "as `# spoold: name=backup timeout=2h`. It takes a slot only if `SPOOLD_QUEUE` is set. If "
        "it is sure that no daemon took the line, it runs the line itself and says so on stderr.",
    ]


def _statuses() -> list[Block]:
    return [
        Heading("Exit status"),
        tables.statuses(),
        "`xargs`, `parallel` and `sem` have the statuses of the GNU tools instead, and "
        "`submit --wait` and `spoold-cron` that of their task.",
    ]


def _environment() -> list[Block]:
    return [
        Heading("Environment"),
        Table(
            ("Variable", "Meaning"),
            [
                ("`SPOOLD_ROOT`", "The same as `--root`."),
                ("`SPOOLD_USER`", "If it is 1, the same as `--user`."),
                ("`SPOOLD_QUEUE`", "The queue that `submit` and a fan-out use."),
            ],
        ),
        "A task is given `SPOOLD_TASK_ID`, `SPOOLD_TASK_NAME`, `SPOOLD_QUEUE`, `SPOOLD_ATTEMPT` "
        "and `SPOOLD_SLOT`, and what a `spoold` command in it needs to find the same daemon.",
    ]


def _paths(title: str = "Paths") -> list[Block]:
    return [
        Heading(title),
        tables.every_place(),
        "Where they are not set, the three variables stand for `~/.config`, `~/.local/state` and "
        "`/run/user/UID`. The daemon makes the directories that are missing.",
    ]


def _config_file() -> list[Block]:
    own = _listed(name for name, key in QUEUE_KEYS.items() if not key.inherited)
    return [
        "The config is a TOML file. The file and every key in it are optional. The keys at the "
        "top describe the daemon and the queue named `default`. Each `[queues.NAME]` table adds a "
        f"queue with slots of its own, which inherits the keys at the top, apart from {own}.",
        Code('slots = 10\ntimeout = "12h"\n\n[queues.backup]\nslots = 2\nuser = "backup"', "toml"),
        "Any task option may stand beside a queue's keys, as the default for its tasks. "
        "In the name of a key, `-` and `_` are alike.",
        "The files `*.toml` in a directory beside the config, such as `/etc/spoold.toml.d/`, are "
        "read after it in name order. A later file adds to the tables of an earlier one, and wins "
        "where both set a key. `spoold check FILE` tries one before it is installed.",
        "`spoold check` tries the config, and `spoold reload` puts it in force. An unknown key, a "
        "bad value or a file that other users could write is an error, and the old config stays in "
        "force. That is so at a start too, which then raises an alert. With no earlier config the "
        "daemon does not start.",
    ]


def _keys() -> list[Block]:
    return [
        Heading("Keys of the daemon"),
        "These stand at the top only.",
        tables.keys(DAEMON_KEYS),
        Heading("Keys of a queue"),
        tables.keys(QUEUE_KEYS),
        Heading("Keys of a job"),
        "Each `[jobs.NAME]` table describes a name that recurs. Any task option may stand beside "
        "these keys, for the runs of its `command`.",
        tables.keys(JOB_KEYS),
        Heading("Keys for Slurm"),
        'A queue with `backend = "slurm"` reads these from `[queues.NAME.slurm]`, and inherits '
        "them one by one from `[slurm]`.",
        tables.keys(SLURM_KEYS),
    ]


def _options() -> list[Block]:
    whole = _listed(name for name, option in OPTIONS.items() if option.whole_batch)
    return [
        "An option can be set in the config, in a script's header, and by a flag of "
        "`spoold submit`. A flag overrides the header, and the header overrides the config; the "
        "variables of `env` and the names of `lock` add up. In a name, `-` and `_` are alike.",
        tables.task_options(),
        f"Of a batch, {whole} apply to the whole, and the others to each task.",
    ]


def _header() -> list[Block]:
    return [
        Heading("The header"),
        Code(
            "#!/bin/bash\n# spoold: timeout=10m retries=3\n"
            '# spoold: unique env=GREETING="good morning"',
            "sh",
        ),
        "The header is every `# spoold:` line above the file's first command; `show` and "
        "the journal point out one that comes later. Settings are "
        "`name=value`, with spaces between them. Quote a value that holds a space; nothing in it "
        "is expanded. `unique`, `standalone` and `keep_going` alone mean true, and "
        "`after` takes several tasks "
        "with commas between them. A mistake in the header rejects the task.",
    ]


def _values() -> list[Block]:
    return [
        Heading("Values"),
        Table(
            ("Kind", "Meaning"),
            [
                (
                    "DURATION",
                    "Seconds, or numbers with the units `ms`, `s`, `m`, `h`, `d` and `w`: "
                    "`90`, `1.5s`, `1h 30m`.",
                ),
                (
                    "SIZE",
                    "Bytes, or a number with `K`, `M`, `G` or `T`: `512M`, `2GiB`. "
                    "`K`, `KB` and `KiB` all mean 1024.",
                ),
                (
                    "TIME",
                    "A time of day, or a date and a time: `03:00`, `2030-01-31 03:00`. "
                    "It is local time unless it ends in an offset such as `+02:00`.",
                ),
            ],
        ),
        'In the config, a value with a unit needs quotes: `timeout = "90m"`.',
    ]


def _listed(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}"
