"""The task options. This table drives the config, the header, the flags and the reference page."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from spoold.errors import Refusal
from spoold.model import values
from spoold.reporting.text import suggestion

# The options that one source sets, by name, already parsed.
Settings = dict[str, Any]


class Option(NamedTuple):
    parse: Callable[[object], object]
    placeholder: str | None  # None for a switch
    meaning: str
    default: str = "none"  # as the manual words it
    repeats: bool = False
    whole_batch: bool = False  # it applies to a batch, and not to each of its tasks


def _about(*description: Any, **traits: Any) -> dict[str, Option]:
    return {"option": Option(*description, **traits)}


@dataclass(frozen=True)
class Options:
    """The options of one task, with the defaults filled in."""

    timeout: float = field(
        default=0,
        metadata=_about(
            values.duration, "DURATION", "Send TERM to all its processes after this long; 0: never."
        ),
    )
    kill_after: float = field(
        default=10,
        metadata=_about(values.duration, "DURATION", "Send KILL this long after TERM.", "10s"),
    )
    retries: int = field(
        default=0,
        metadata=_about(
            values.whole(0, 1000),
            "N",
            "Further attempts after it failed, timed out or was interrupted.",
            "0",
        ),
    )
    retry_delay: float = field(
        default=10,
        metadata=_about(
            values.duration,
            "DURATION",
            "The wait before the first retry. It doubles each time, and holds no slot.",
            "10s",
        ),
    )
    priority: int = field(
        default=0,
        metadata=_about(values.whole(-(10**9), 10**9), "N", "A higher one starts first.", "0"),
    )
    weight: int = field(
        default=1,
        metadata=_about(
            values.whole(0, 10_000),
            "N",
            "The slots it takes, or all if the queue has fewer; "
            "0: none, and it waits for no slot, pause, rate or window.",
            "1",
        ),
    )
    delay: float = field(
        default=0,
        metadata=_about(values.duration, "DURATION", "Start no sooner.", whole_batch=True),
    )
    at: str | None = field(
        default=None,
        metadata=_about(
            values.moment,
            "TIME",
            "Start no sooner than the next such time of day, or than a date and time.",
            whole_batch=True,
        ),
    )
    after: list[str] = field(
        default_factory=list,
        metadata=_about(
            values.words,
            "TASK",
            "Start once these tasks or batches have succeeded; be skipped if one does not.",
            repeats=True,
            whole_batch=True,
        ),
    )
    unique: bool | str = field(
        default=False,
        metadata=_about(
            values.switch_or_word,
            "KEY",
            "Be skipped if a task with this key is queued or running; "
            "true: if the same script, command or --name is.",
            "off",
            whole_batch=True,
        ),
    )
    lock: list[str] = field(
        default_factory=list,
        metadata=_about(
            values.lock_names,
            "NAME",
            "Never run beside another task of the same user that has this lock.",
            repeats=True,
        ),
    )
    memory: int | None = field(
        default=None,
        metadata=_about(values.size_from(1 << 20, "1M"), "SIZE", "The most memory it may use."),
    )
    cpu: float | None = field(
        default=None,
        metadata=_about(values.cores, "CORES", "The most CPU it may use, as in 2, 0.5 or 50%."),
    )
    nice: int = field(
        default=0, metadata=_about(values.whole(-20, 19), "N", "Its niceness, from -20 to 19.")
    )
    umask: str | None = field(
        default=None,
        metadata=_about(
            values.umask, "MASK", "Its umask, as in 077.", "the submitter's, or cron's"
        ),
    )
    cwd: str | None = field(
        default=None,
        metadata=_about(
            values.word,
            "DIR",
            "Its working directory. A relative one starts from the default.",
            "the submitter's, or the user's home",
        ),
    )
    env: dict[str, str] = field(
        default_factory=dict,
        metadata=_about(values.variables, "NAME=VALUE", "A further variable.", repeats=True),
    )
    standalone: bool = field(
        default=False,
        metadata=_about(
            values.switch,
            None,
            "A copy of the script will do, though it asks for its own directory or file.",
            "false",
        ),
    )
    keep_going: bool = field(
        default=False,
        metadata=_about(
            values.switch,
            None,
            "Run a batch's later stages even after a failure.",
            "false",
            whole_batch=True,
        ),
    )

    def not_before(self, now: float) -> float:
        return max(now + self.delay, values.next_moment(self.at, now) if self.at else now)


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}


def canonical(name: str) -> str:
    return name.replace("-", "_")


def parse(pairs: list[tuple[str, object]]) -> Settings:
    """Read one source's options. An option that repeats gathers its values."""
    settings: Settings = {}
    for spelling, value in pairs:
        name = canonical(spelling)
        if name == "queue":
            raise Refusal("a queue is no option. Copy the file to its directory, or give --queue.")
        if name not in OPTIONS:
            raise Refusal(f'unknown option "{spelling[:60]}". {suggestion(name, OPTIONS)}')
        try:
            parsed = OPTIONS[name].parse(value)
        except values.BadValue as error:
            raise Refusal(f"{spelling}: {error}.") from None
        if isinstance(parsed, list):
            settings.setdefault(name, []).extend(parsed)
        elif isinstance(parsed, dict):
            settings.setdefault(name, {}).update(parsed)
        elif settings.setdefault(name, parsed) != parsed:
            raise Refusal(f"{spelling} is given twice. Keep one.")
    return settings


def merge(*sources: Mapping[str, Any]) -> Settings:
    """Merge several sources, of which a later one wins. Variables and locks add up."""
    merged: Settings = {}
    for source in sources:
        for name, value in source.items():
            if name == "env":
                merged[name] = {**merged.get(name, {}), **value}
            elif name == "lock":
                merged[name] = [*merged.get(name, []), *value]
            else:
                merged[name] = value
    return merged
