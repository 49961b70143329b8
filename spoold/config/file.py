"""Reading the config file."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import tomli

from spoold.config import accounts, hot_folder, trust
from spoold.config.environment import usable_cpus
from spoold.config.hot_folder import HotFolder
from spoold.config.key import Key
from spoold.config.keys import DAEMON_KEYS, QUEUE_KEYS, SLURM_KEYS
from spoold.config.paths import Paths
from spoold.errors import BadConfig
from spoold.model import options, values
from spoold.model.options import OPTIONS, Option, Settings
from spoold.model.window import Window
from spoold.text import suggestion

DEFAULT_QUEUE = "default"
MAX_SIZE = 1 << 20
MAX_QUEUES = 1000

Table = dict[str, Any]


@dataclass(frozen=True)
class Slurm:
    partition: str | None = None
    account: str | None = None
    sbatch: list[str] = field(default_factory=list)
    directory: str | None = None


@dataclass(frozen=True)
class Queue:
    name: str
    spool: str
    slots: int = field(default_factory=usable_cpus)
    settle: float = 0.2
    keep: float = 30 * 86400
    user_name: str | None = None  # these two as the config spells them
    group_name: str | None = None
    user: int | None = None
    group: int | None = None
    fault: str | None = None  # why it is out of service: its user or its group does not exist
    shell: list[str] = field(default_factory=lambda: [default_shell()])
    max_output: int = 1 << 30
    max_load: float | None = None
    min_free_memory: int | None = None
    rate: values.Rate | None = None
    window: list[Window] = field(default_factory=list)
    on_failure: str | None = None
    hot_folder: HotFolder | None = None
    backend: str = "local"
    slurm: Slurm = Slurm()
    options: Settings = field(default_factory=dict)

    @property
    def uid(self) -> int:
        """Whom its drops run as."""
        return os.geteuid() if self.user is None else self.user

    @property
    def drop_group(self) -> int | None:
        """The group that may write its spool. Without a `user`, the `group` may only submit."""
        return None if self.user is None else self.group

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
    queues: dict[str, Queue]
    stop_timeout: float = 60
    max_output_total: int | None = None

    def with_accounts(self) -> "Config":
        """Look again for the users and groups that were missing."""
        found = {name: queue.with_accounts() for name, queue in self.queues.items() if queue.fault}
        return replace(self, queues=self.queues | found)


def default_shell() -> str:
    return shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"


def load(paths: Paths, slots: int | None = None) -> Config:
    """`slots` stands in for the file's top-level value."""
    trust.require_own(paths.config)
    return read(paths, slots)


def read(paths: Paths, slots: int | None = None) -> Config:
    """For a reader who runs nothing, and so need not trust the file."""
    try:
        document = _document(paths.config)
        return _config(paths, document if slots is None else {**document, "slots": slots})
    except BadConfig as mistake:
        raise BadConfig(f"{paths.config}: {mistake}") from None


def default(paths: Paths) -> Config:
    return _config(paths, {})


def _document(path: str) -> Table:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SIZE + 1)
        if len(text) > MAX_SIZE:
            raise BadConfig(f"it is larger than {MAX_SIZE >> 20} MiB.")
        return tomli.loads(text)
    except FileNotFoundError:
        if os.path.islink(path):
            raise BadConfig("it is a link to a file that does not exist.") from None
        return {}
    except OSError as error:
        raise BadConfig(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadConfig("it is not UTF-8 text. Save it as UTF-8.") from None
    except tomli.TOMLDecodeError as error:
        raise BadConfig(f"{error}. {_hint(error)}".rstrip()) from None
    except (ValueError, RecursionError):
        raise BadConfig("it holds a number that is too long, or nests too deeply.") from None


def _hint(error: tomli.TOMLDecodeError) -> str:
    """Never the line itself, which may hold a secret."""
    line = error.doc.split("\n")[error.lineno - 1]
    if "overwrite" in error.msg or "twice" in error.msg:
        return "It is set twice. Keep one."
    if invisible := [c for c in line[error.colno - 1 : error.colno] if not c.isprintable()]:
        return f"There is an invisible character, U+{ord(invisible[0]):04X}. Type a plain space."
    if key := re.match(r"\s*([\w-]+)\s*=", line):
        return f'Text needs straight quotes, as in {key[1]} = "...".'
    return "A line is key = value, a [table] or a # comment."


def _config(paths: Paths, document: Table) -> Config:
    top = _section(document, "", {**DAEMON_KEYS, **QUEUE_KEYS, **OPTIONS}, "queues", "slurm")
    sections = {DEFAULT_QUEUE: top}
    inherited = {k: v for k, v in top.items() if k not in QUEUE_KEYS or QUEUE_KEYS[k].inherited}
    for name, table in _table(document.get("queues", {}), "queues").items():
        if not re.fullmatch(r"\w[\w.-]{0,62}", name):
            raise BadConfig(f'"{name}" cannot name a queue. Use letters, digits, "-" and "_".')
        own = _section(table, f"queues.{name}", {**QUEUE_KEYS, **OPTIONS}, "slurm")
        slurm = {**top["slurm"], **own["slurm"]}
        base = top if name == DEFAULT_QUEUE else inherited
        sections[name] = options.merge(base, own, {"slurm": slurm})
    if len(sections) > MAX_QUEUES:
        raise BadConfig(f"it has more than {MAX_QUEUES:,} queues.")
    queues = {name: _queue(paths, name, section) for name, section in sections.items()}
    _require_separate(queues, paths)
    return Config(queues, **{key: top[key] for key in DAEMON_KEYS if key in top})


def _table(value: object, title: str) -> Table:
    if not isinstance(value, dict):
        example = "queues.NAME" if title == "queues" else title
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
        elif key not in tables:
            raise BadConfig(f'unknown key "{spelling}"{where}. {suggestion(key, [*keys, *tables])}')
    if "slurm" in tables:
        slurm = _table(table, title).get("slurm", {})
        section["slurm"] = _section(slurm, f"{title}.slurm".lstrip("."), SLURM_KEYS)
    return section


def _queue(paths: Paths, name: str, section: Table) -> Queue:
    spool = paths.spool if name == DEFAULT_QUEUE else f"{paths.queues}/{name}"
    keys = {k: v for k, v in section.items() if k in QUEUE_KEYS and k not in hot_folder.KEYS}
    keys["spool"] = os.path.normpath(keys.get("spool", spool))
    keys["user_name"], keys["group_name"] = keys.pop("user", None), keys.pop("group", None)
    if folder := hot_folder.of_queue(name, keys["spool"], section):
        keys = {"settle": hot_folder.SETTLE, **keys, "hot_folder": folder}
    defaults = {key: value for key, value in section.items() if key in OPTIONS}
    return Queue(name, **keys, slurm=Slurm(**section["slurm"]), options=defaults).with_accounts()


def _require_separate(queues: dict[str, Queue], paths: Paths) -> None:
    """All that lies in a spool is taken, so none may hold another, the state or the config."""
    owners: dict[str, str] = {}
    for name, queue in queues.items():
        if (other := owners.setdefault(os.path.realpath(queue.spool), name)) != name:
            raise BadConfig(f'queues "{other}" and "{name}" have the same "spool".')
    for path in [*owners, *map(os.path.realpath, (f"{paths.state}/.", paths.config))]:
        parent = path if path not in owners or path == paths.state else os.path.dirname(path)
        while parent not in owners and parent != "/":
            parent = os.path.dirname(parent)
        if parent in owners:
            raise BadConfig(
                f'the "spool" of queue "{owners[parent]}" holds {path}. '
                "Give it a directory of its own."
            )
