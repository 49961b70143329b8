"""Reading the config: its files are checked one by one, merged, and made into a `Config`."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from spoold.config import hot_folder, toml_files, trust
from spoold.config.environment import host_fraction
from spoold.config.file import DEFAULT_QUEUE, Config, Queue, Slurm
from spoold.config.hot_folder import HotFolder
from spoold.config.job import Job
from spoold.config.keys import Key, arguments, table_of
from spoold.config.paths import Paths
from spoold.config.toml_files import Table, Trial
from spoold.errors import BadConfig
from spoold.model import names, options, values
from spoold.model.options import OPTIONS, Option
from spoold.reporting.text import suggestion

MAX_QUEUES = 1000
MAX_JOBS = 10_000

DAEMON_KEYS = table_of(Config)
_FOLDER_KEYS = {name: key._replace(inherited=False) for name, key in table_of(HotFolder).items()}
QUEUE_KEYS = table_of(Queue) | _FOLDER_KEYS
SLURM_KEYS = table_of(Slurm)
# A job may set these keys of its queue for itself.
_ALERT_KEYS = {
    name: QUEUE_KEYS[name]._replace(default="the queue's")
    for name in ("mail_to", "on_failure", "on_success")
}
JOB_KEYS = table_of(Job) | _ALERT_KEYS


def load(paths: Paths, slots: int | None = None, trial: Trial | None = None) -> Config:
    """Read a config that nobody else can have written. See `read` for the arguments."""
    # Neither the file on trial counts here, nor the one that it would replace.
    installed = {*toml_files.in_order(paths)} & {*toml_files.in_order(paths, trial)}
    for path in [paths.drop_ins, *sorted(installed)]:
        trust.require_own(path)
    return read(paths, slots, trial)


def read(paths: Paths, slots: int | None = None, trial: Trial | None = None) -> Config:
    """Read the config and its drop-ins, for a caller who runs nothing and so need not trust them.

    `slots` stands in for the top-level value, and `trial` is read as if it were installed.
    No path that the config names is touched: links.py does that.
    """
    texts = {}
    for path in toml_files.in_order(paths, trial):
        with blaming(path):
            texts[path] = toml_files.read(path)
    return of_texts(paths, texts, slots)


def of_texts(paths: Paths, texts: dict[str, str], slots: int | None) -> Config:
    """Make a config from the texts of its files, which are given by their paths and in order."""
    files = {}
    for path, text in texts.items():
        with blaming(path):
            files[path] = _parse(toml_files.parse(text))
    merged: Table = {}
    overrides = {} if slots is None else {"slots": slots}
    for each in [*files.values(), _parse(overrides)]:
        merged = _overlay(merged, each)
    # A file that holds nothing but jobs cannot be to blame for a mistake in the queues.
    suspects = [path for path, each in files.items() if each | {"jobs": {}} != _parse({})]
    with blaming(*suspects):
        config = replace(_config(paths, merged), texts=texts)
    if len(merged["jobs"]) > MAX_JOBS:
        raise BadConfig(f"{paths.config}: it has more than {MAX_JOBS:,} jobs.")
    for name, section in merged["jobs"].items():
        try:
            config.jobs[name] = _job(name, section, config)
        except BadConfig:
            with blaming(*(path for path, each in files.items() if name in each["jobs"])):
                raise
    return config


def default(paths: Paths) -> Config:
    return _config(paths, _parse({}))


@contextmanager
def blaming(*files: str) -> Iterator[None]:
    """Put the names of the files in which a mistake may lie before its message."""
    try:
        yield
    except BadConfig as mistake:
        raise BadConfig(f"{', '.join(files)}: {mistake}" if files else str(mistake)) from None


def _parse(document: Table) -> Table:
    """Check one file's keys, and return it with its values parsed."""
    keys: dict[str, Key | Option] = {**DAEMON_KEYS, **QUEUE_KEYS, **OPTIONS}
    top = _section(document, "", keys, "queues", "jobs", "slurm")
    top["queues"], top["jobs"] = {}, {}
    for name, table in _table(document.get("queues", {}), "queues").items():
        if not re.fullmatch(r"\w[\w.-]{0,62}", name):
            raise BadConfig(f'"{name}" cannot name a queue. Use letters, digits, "-" and "_".')
        top["queues"][name] = _section(table, f"queues.{name}", {**QUEUE_KEYS, **OPTIONS}, "slurm")
    for name, table in _table(document.get("jobs", {}), "jobs").items():
        if not names.is_task_name(name) or not name.isprintable():
            raise BadConfig(f'"{name[:60]}" cannot name a job. Use up to 1,024 plain characters.')
        if name in JOB_KEYS and not isinstance(table, dict):
            raise BadConfig(f'"{name}" belongs to one job. Begin its table with [jobs.NAME].')
        top["jobs"][name] = _section(table, f"jobs.{name}", {**JOB_KEYS, **OPTIONS})
    return top


def _overlay(earlier: Table, later: Table) -> Table:
    """Merge two parsed sections, and the tables within them, key by key. The later one wins."""
    merged = options.merge(earlier, later)
    if "slurm" in merged:
        merged["slurm"] = earlier.get("slurm", {}) | later.get("slurm", {})
    for kind in merged.keys() & {"queues", "jobs"}:
        merged[kind] = tables = {**earlier.get(kind, {})}
        for name, section in later[kind].items():
            tables[name] = _overlay(tables.get(name, {}), section)
    return merged


def _config(paths: Paths, document: Table) -> Config:
    top = {key: value for key, value in document.items() if key not in ("queues", "jobs")}
    sections = {DEFAULT_QUEUE: top}
    inherited = {k: v for k, v in top.items() if k not in QUEUE_KEYS or QUEUE_KEYS[k].inherited}
    inherited.pop("settle", None)  # it counts for less than a queue's own, so it is kept apart
    for name, own in document["queues"].items():
        sections[name] = _overlay(top if name == DEFAULT_QUEUE else inherited, own)
    if len(sections) > MAX_QUEUES:
        raise BadConfig(f"it has more than {MAX_QUEUES:,} queues.")
    queues = {name: _queue(paths, name, section, top) for name, section in sections.items()}
    require_separate(queues, paths, real={})
    return Config(queues, **arguments(Config, top))


def _table(value: object, title: str) -> Table:
    if not isinstance(value, dict):
        example = f"{title}.NAME" if title in ("queues", "jobs") else title
        raise BadConfig(f"{title} must be a table. Begin it with [{example}].")
    return value


def _section(table: object, title: str, keys: Mapping[str, Key | Option], *tables: str) -> Table:
    """Parse one table's keys. `tables` names the tables that may stand within it."""
    where = f" in [{title}]" if title else ""
    section: Table = {}
    for spelling, value in _table(table, title).items():
        key = options.canonical(spelling)
        if key in section:
            raise BadConfig(f'"{spelling}"{where} is given twice. Keep one.')
        if key in keys:
            try:
                section[key] = keys[key].parse(value)
            except values.BadValue as error:
                raise BadConfig(f'"{spelling}"{where}: {error}.') from None
        elif key in DAEMON_KEYS:
            raise BadConfig(f'"{spelling}"{where} belongs at the top, above every [table].')
        elif title.startswith("jobs.") and key in QUEUE_KEYS:
            advice = "Set it in a [queues.NAME] table, and give the job that queue"
            raise BadConfig(f'"{spelling}"{where} is a key of a queue. {advice}.')
        elif title.startswith("jobs.") and isinstance(value, dict):
            quoted = f'[jobs."{title.removeprefix("jobs.")}.{spelling}"]'
            raise BadConfig(f"[{title}.{spelling}]: a name with a dot needs quotes: {quoted}")
        elif key not in tables:
            raise BadConfig(f'unknown key "{spelling}"{where}. {suggestion(key, [*keys, *tables])}')
    if "slurm" in tables:
        slurm = _table(table, title).get("slurm", {})
        section["slurm"] = _section(slurm, f"{title}.slurm".lstrip("."), SLURM_KEYS)
    return section


def _queue(paths: Paths, name: str, section: Table, top: Table) -> Queue:
    spool = paths.spool if name == DEFAULT_QUEUE else f"{paths.queues}/{name}"
    keys = arguments(Queue, section)
    spool = keys.get("spool", spool)
    keys["spool"] = os.path.normpath(spool) if spool else ""
    queue = Queue(
        name,
        **keys,
        hot_folder=hot_folder.of_queue(name, keys["spool"], section),
        slurm=Slurm(**arguments(Slurm, section["slurm"])),
        options=_only(OPTIONS, section),
        inherited_settle=top.get("settle", 0),
    )
    if queue.systemd and not queue.user_name:  # or each submitter would get its secrets
        raise BadConfig(f'queue "{name}" has "systemd", which needs a "user".')
    if queue.systemd and queue.backend != "local":
        raise BadConfig(f'queue "{name}" has "systemd", which does not work on Slurm.')
    return queue.with_accounts()


def _only(keys: Mapping[str, object], section: Table) -> Table:
    return {key: value for key, value in section.items() if key in keys}


def _job(name: str, section: Table, config: Config) -> Job:
    job = Job(
        name,
        **arguments(Job, section),
        alerts=_only(_ALERT_KEYS, section),
        options=_only(OPTIONS, section),
    )
    if job.queue not in config.queues:
        hint = suggestion(job.queue, config.queues)
        raise BadConfig(f'"queue" in [jobs.{name}]: there is no queue "{job.queue}". {hint}')
    for key in ("schedule", "shell", "stdin", "systemd", *job.options):
        if key in section and not job.command:
            raise BadConfig(f'job "{name}" has "{key}", which needs a "command".')
    if job.systemd and config.queues[job.queue].backend != "local":
        raise BadConfig(f'job "{name}" has "systemd", which does not work on Slurm.')
    if job.schedule:
        delay = int(job.jitter * host_fraction()) if job.jitter else 0
        job = replace(job, schedule=job.schedule._replace(zone=job.timezone, delay=delay))
    return job.with_owner()


def require_separate(queues: dict[str, Queue], paths: Paths, real: Mapping[str, str]) -> None:
    """Refuse a spool that holds another, the state or the config: all in a spool is taken.

    `real` says where paths lead. One that it lacks is taken as it is spelt.
    """
    owners: dict[str, str] = {}  # the queue of each spool
    for name, queue in queues.items():
        if not queue.spool:
            continue
        spool = real.get(queue.spool, queue.spool)
        if spool in owners:
            raise BadConfig(f'queues "{owners[spool]}" and "{name}" have the same "spool".')
        owners[spool] = name
    for path in [*owners, *(real.get(own, own) for own in (paths.state, paths.config))]:
        is_spool = path in owners and path != paths.state
        parent = os.path.dirname(path) if is_spool else path
        while parent not in owners and parent != "/":
            parent = os.path.dirname(parent)
        if parent in owners:
            raise BadConfig(
                f'the "spool" of queue "{owners[parent]}" holds {path}. '
                "Give it a directory of its own."
            )
    scripts = {path for path, name in owners.items() if not queues[name].hot_folder}
    for name, queue in queues.items():
        if queue.hot_folder:
            hot_folder.require_not_run(name, queue.hot_folder, scripts, real)
