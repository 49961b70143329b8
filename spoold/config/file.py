"""The config: what it holds, and how its files are checked and merged into it."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from spoold.config import accounts, hot_folder, toml_files, trust
from spoold.config.environment import usable_cpus
from spoold.config.hot_folder import HotFolder
from spoold.config.job import Job
from spoold.config.key import Key
from spoold.config.keys import ALERT_KEYS, DAEMON_KEYS, JOB_KEYS, QUEUE_KEYS, SLURM_KEYS
from spoold.config.paths import Paths
from spoold.config.toml_files import Table
from spoold.errors import BadConfig
from spoold.model import names, options, values
from spoold.model.options import OPTIONS, Option, Settings
from spoold.model.task import Task
from spoold.model.window import Window
from spoold.reporting.text import suggestion

DEFAULT_QUEUE = "default"
MAX_QUEUES = 1000
MAX_JOBS = 10_000


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    account: str | None = None
    sbatch: list[str] = field(default_factory=list)
    directory: str | None = None


@dataclass(frozen=True)
class Queue:
    """A queue as it is configured. keys.py says what each key means."""

    name: str
    spool: str
    slots: int = field(default_factory=usable_cpus)
    settle: float | None = None  # its own; intake has the defaults
    inherited_settle: float = 0
    keep: float = 30 * 86400
    user_name: str | None = None  # these two as the config spells them
    group_name: str | None = None
    user: int | None = None
    group: int | None = None
    fault: str | None = None  # why it is out of service: its user or its group does not exist
    path_fault: str | None = None  # why it takes no drops: links.py cannot follow its directories
    shell: list[str] = field(default_factory=lambda: [default_shell()])
    max_output: int = 1 << 30
    max_load: float | None = None
    min_free_memory: int | None = None
    rate: values.Rate | None = None
    window: list[Window] = field(default_factory=list)
    on_failure: str | None = None
    on_success: str | None = None
    mail_to: list[str] | None = None  # None: the default, which is not the same as nobody
    hot_folder: HotFolder | None = None
    backend: str = "local"
    slurm: Slurm = Slurm()
    options: Settings = field(default_factory=dict)

    @property
    def uid(self) -> int:
        """Return whom its drops run as."""
        return os.geteuid() if self.user is None else self.user

    @property
    def command_shell(self) -> list[str]:
        """Return what runs a job's command or a handler. Not every sh has pipefail; bash has."""
        program, *flags = self.shell
        if os.path.basename(program) in ("sh", "dash"):
            program = default_shell()
        return [program, *flags, "-o", "pipefail"]

    @property
    def drop_group(self) -> int | None:
        """Return the group that may write its spool. Without `user`, `group` may only submit."""
        return None if self.user is None else self.group

    @property
    def directories(self) -> list[str]:
        """Return its spool, and its `done` and `failed` if they lie elsewhere."""
        return [self.spool, *(self.hot_folder.outside() if self.hot_folder else ())]

    def with_accounts(self) -> "Queue":
        """Look its user and group up again. If either is missing, it has a fault and no owner."""
        try:
            user = None if self.user_name is None else accounts.user_id(self.user_name)
            group = None if self.group_name is None else accounts.group_id(self.group_name)
        except values.BadValue as error:
            return replace(self, user=None, group=None, fault=f"{error}.")
        return replace(self, user=user, group=group, fault=None)


@dataclass(frozen=True)
class Config:
    """The config file and its drop-ins, merged and checked."""

    queues: dict[str, Queue]
    jobs: dict[str, Job] = field(default_factory=dict)
    stop_timeout: float = 60
    max_output_total: int | None = None
    real_paths: dict[str, str] = field(default_factory=dict)  # as far as links.py has found them

    def with_accounts(self) -> "Config":
        """Look again for the users and groups that were missing."""
        found = {name: queue.with_accounts() for name, queue in self.queues.items() if queue.fault}
        jobs = {name: job.with_owner() for name, job in self.jobs.items() if job.fault}
        return replace(self, queues=self.queues | found, jobs=self.jobs | jobs)

    def owners(self, job: Job) -> set[int]:
        """Return the users whose tasks of a job's name are its runs. Anyone could pick the name."""
        queue = self.queues[job.queue]
        owners = {0} if job.owner is None else {0, job.owner}
        return owners | {queue.uid} if job.command or not job.owner_name else owners

    def job_named(self, name: str) -> Job | None:
        """Return the job of this name, or else that of the program in a cron line's name."""
        return self.jobs.get(name) or self.jobs.get(names.cron_program(name) or "")

    def job_of(self, task: Task) -> Job | None:
        """Return the configured job that a task or a batch is a run of."""
        job = self.job_named(task.name)
        if job and task.kind != "hook" and self.owners(job) & {task.uid, task.submitter}:
            return job
        return None


def default_shell() -> str:
    return shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"


def load(paths: Paths, slots: int | None = None, trial: str | None = None) -> Config:
    """Read a config that nobody else can have written. See `read` for the arguments."""
    for path in [paths.drop_ins, *toml_files.in_order(paths)]:
        trust.require_own(path)
    return read(paths, slots, trial)


def read(paths: Paths, slots: int | None = None, trial: str | None = None) -> Config:
    """Read the config and its drop-ins, for a caller who runs nothing and so need not trust them.

    `slots` stands in for the top-level value, and the file `trial` is read as if it were installed.
    No path that the config names is touched: links.py does that.
    """
    files = {}
    for path in toml_files.in_order(paths, trial):
        with blaming(path):
            files[path] = _parse(toml_files.read(path))
    merged: Table = {}
    for each in [*files.values(), _parse({} if slots is None else {"slots": slots})]:
        merged = _overlay(merged, each)
    empty = _parse({})
    with blaming(*(path for path, each in files.items() if each | {"jobs": {}} != empty)):
        config = _config(paths, merged)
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
    return Config(queues, **{key: top[key] for key in DAEMON_KEYS if key in top})


def _table(value: object, title: str) -> Table:
    if not isinstance(value, dict):
        example = f"{title}.NAME" if title in ("queues", "jobs") else title
        raise BadConfig(f"{title} must be a table. Begin it with [{example}].")
    return value


def _section(table: object, title: str, keys: Mapping[str, Key | Option], *tables: str) -> Table:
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
    keys = {k: v for k, v in section.items() if k in QUEUE_KEYS and k not in hot_folder.KEYS}
    keys["spool"] = os.path.normpath(keys.get("spool", spool))
    keys["inherited_settle"] = top.get("settle", 0)
    keys["user_name"], keys["group_name"] = keys.pop("user", None), keys.pop("group", None)
    keys["hot_folder"] = hot_folder.of_queue(name, keys["spool"], section)
    defaults = {key: value for key, value in section.items() if key in OPTIONS}
    return Queue(name, **keys, slurm=Slurm(**section["slurm"]), options=defaults).with_accounts()


def _job(name: str, section: Table, config: Config) -> Job:
    keys = {key: value for key, value in section.items() if key in JOB_KEYS.keys() - ALERT_KEYS}
    job = Job(
        name,
        queue=keys.pop("queue", DEFAULT_QUEUE),
        owner_name=keys.pop("owner", None),
        alerts={key: value for key, value in section.items() if key in ALERT_KEYS},
        options={key: value for key, value in section.items() if key in OPTIONS},
        **keys,
    )
    if job.queue not in config.queues:
        hint = suggestion(job.queue, config.queues)
        raise BadConfig(f'"queue" in [jobs.{name}]: there is no queue "{job.queue}". {hint}')
    if not job.command and (needy := [*filter(keys.get, ["schedule"]), *job.options]):
        raise BadConfig(f'job "{name}" has "{needy[0]}", which needs a "command".')
    return job.with_owner()


def require_separate(queues: dict[str, Queue], paths: Paths, real: Mapping[str, str]) -> None:
    """Refuse a spool that holds another, the state or the config: all in a spool is taken.

    `real` says where paths lead. One that it lacks is taken as it is spelt.
    """
    owners: dict[str, str] = {}
    for name, queue in queues.items():
        if (other := owners.setdefault(real.get(queue.spool, queue.spool), name)) != name:
            raise BadConfig(f'queues "{other}" and "{name}" have the same "spool".')
    for path in [*owners, *(real.get(own, own) for own in (paths.state, paths.config))]:
        parent = path if path not in owners or path == paths.state else os.path.dirname(path)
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
