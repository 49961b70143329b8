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
    """How an option is read, how the manual describes it, and where it applies."""

    parse: Callable[[object], object]
    placeholder: str | None  # None for a switch
    meaning: str
    default: str = "none"  # as the manual words it
    most: int = 0  # how many values a task may have, if it takes a list
    adds_up: bool = False  # a later source adds to an earlier one, and does not replace it
    whole_batch: bool = False  # it applies to a batch, and not to each of its tasks
    of_process: bool = False  # it goes to the back end, in `Launch.process_options`
    in_run: bool = False  # `spoold run` honours it; it refuses all others

    @property
    def repeats(self) -> bool:
        """Tell whether one source may give it several times."""
        return self.most > 0


def _option(default: object, *description: Any, **traits: Any) -> Any:
    """Return a row of the table: its default, or `list` or `dict`, and then an Option's fields."""
    metadata = {"option": Option(*description, **traits)}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, eq=False, repr=False)  # these two would slow each command's start
class Options:
    """The options of one task, with the defaults filled in."""

    timeout: float = _option(
        0,
        values.duration,
        "DURATION",
        "Send TERM to all its processes after this long; 0: never.",
        in_run=True,
    )
    kill_after: float = _option(
        10, values.duration, "DURATION", "Send KILL this long after TERM.", "10s", in_run=True
    )
    retries: int = _option(
        0,
        values.whole(0, 1000),
        "N",
        "Further attempts after it failed, timed out or was interrupted.",
        "0",
        in_run=True,
    )
    retry_delay: float = _option(
        10,
        values.duration,
        "DURATION",
        "The wait before the first retry. It doubles each time, and holds no slot.",
        "10s",
        in_run=True,
    )
    priority: int = _option(
        0, values.whole(-(10**9), 10**9), "N", "A higher one starts first.", "0", in_run=True
    )
    weight: int = _option(
        1,
        values.whole(0, 10_000),
        "N",
        "The slots it takes, or all if the queue has fewer; "
        "0: none, and it waits for no slot, pause, rate or window.",
        "1",
        in_run=True,
    )
    delay: float = _option(
        0, values.duration, "DURATION", "Start no sooner.", whole_batch=True, in_run=True
    )
    at: str | None = _option(
        None,
        values.moment,
        "TIME",
        "Start no sooner than the next such time of day, or than a date and time.",
        whole_batch=True,
        in_run=True,
    )
    after: list[str] = _option(
        list,
        values.words,
        "TASK",
        "Start once these tasks or batches have succeeded; be skipped if one does not.",
        most=10_000,
        whole_batch=True,
    )
    unique: bool | str = _option(
        False,
        values.switch_or_word,
        "KEY",
        "Be skipped if a task with this key is queued or running; "
        "true: if the same script, command or --name is.",
        "off",
        whole_batch=True,
    )
    lock: list[str] = _option(
        list,
        values.lock_names,
        "NAME",
        "Never run beside another task of the same user that has this lock.",
        most=values.MOST_LOCKS,
        adds_up=True,
    )
    memory: int | None = _option(
        None,
        values.size_from(1 << 20, "1M"),
        "SIZE",
        "The most memory it may use.",
        of_process=True,
    )
    cpu: float | None = _option(
        None,
        values.cores,
        "CORES",
        "The most CPU it may use, as in 2, 0.5 or 50%.",
        of_process=True,
    )
    nice: int = _option(
        0, values.whole(-20, 19), "N", "Its niceness, from -20 to 19.", of_process=True, in_run=True
    )
    umask: str | None = _option(
        None,
        values.umask,
        "MASK",
        "Its umask, as in 077.",
        "the submitter's, or cron's",
        in_run=True,
    )
    cwd: str | None = _option(
        None,
        values.word,
        "DIR",
        "Its working directory. A relative one starts from the default.",
        "the submitter's, or the user's home",
        in_run=True,
    )
    env: dict[str, str] = _option(
        dict,
        values.variables,
        "NAME=VALUE",
        "A further variable.",
        most=10_000,
        adds_up=True,
        in_run=True,
    )
    standalone: bool = _option(
        False,
        values.switch,
        None,
        "A copy of the script will do, though it asks for its own directory or file.",
        "false",
        in_run=True,
    )
    keep_going: bool = _option(
        False,
        values.switch,
        None,
        "Run a batch's later stages even after a failure.",
        "false",
        whole_batch=True,
        in_run=True,
    )

    def not_before(self, now: float) -> float:
        """Return the time at which `delay` and `at` have both passed."""
        at = values.next_moment(self.at, now) if self.at else now
        return max(now + self.delay, at)

    def of_process(self) -> Settings:
        """Return the options that are marked `of_process`, and that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, default in _PROCESS_DEFAULTS.items()
            if getattr(self, name) != default
        }


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}
_PROCESS_DEFAULTS = {name: getattr(Options(), name) for name in OPTIONS if OPTIONS[name].of_process}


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
    require_limits(settings)
    return settings


def require_limits(settings: Settings) -> None:
    """Refuse a list that is too long, whether it was given at once or has added up."""
    for name in settings.keys() & OPTIONS.keys():
        if (most := OPTIONS[name].most) and len(settings[name]) > most:
            raise Refusal(f"{name} has {len(settings[name]):,} values, and may have {most:,}.")


def merge(*sources: Mapping[str, Any]) -> Settings:
    """Merge several sources, of which a later one wins unless the option adds up."""
    merged: Settings = {}
    for source in sources:
        for name, value in source.items():
            if name not in merged or name not in OPTIONS or not OPTIONS[name].adds_up:
                merged[name] = value
            elif isinstance(value, dict):
                merged[name] = merged[name] | value
            else:
                merged[name] = merged[name] + value
    return merged
