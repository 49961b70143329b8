"""Cron's expressions, and the moments at which they fall due.

cronsim finds the readings of the clock that match. What they mean when the clock is changed is
decided here, because cronsim cannot follow the host's zone, and in a repeated hour can answer with
the past.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import groupby, islice
from math import inf
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from spoold.model import values

# Debian's cron takes a change of the clock that is larger than this for a correction.
_LARGEST_CHANGE = 3 * 3600
_INSTANT = 0.001  # a time at the very end of a pause is due

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_RANGES = {
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31, and a day that its months have",
    "month": "1-12 or jan-dec",
    "day-of-week": "0-7 or sun-sat",
}
_REBOOT = "@reboot"
_LONGEST = 1000
_MOST_EXPRESSIONS = 50


class Schedule(NamedTuple):
    """When a job is due: whenever any of its expressions is, and perhaps after a boot."""

    text: str  # as the config spells it
    expressions: tuple[str, ...]  # each has cron's five fields
    at_boot: bool = False
    zone: tzinfo | None = None  # None is the host's
    delay: int = 0  # the seconds that jitter adds on this host

    def times(self, served: float, now: float, paused_until: float = 0) -> Iterator[float]:
        """Yield its due times in order, if each up to `served` has had its run. Some may be past.

        When the clock has been set back, fixed times are not repeated unless the step was a
        correction, while a wildcard keeps its pace by the new time.
        """
        if paused_until == inf:
            return iter(())
        each_expression = []
        for fields in self.expressions:
            is_rewound = served - now > (60 if _is_wildcard(fields) else _LARGEST_CHANGE)
            start = max(now if is_rewound else served, paused_until - _INSTANT)
            each_expression.append(_times_after(start - self.delay, fields, self.zone))
        return (moment + self.delay for moment, _ in groupby(heapq.merge(*each_expression)))

    def next_due(self, served: float, now: float, paused_until: float = 0) -> float:
        """Return the first of `times`, or infinity if there is none."""
        return next(self.times(served, now, paused_until), inf)

    def after(self, moment: float) -> float:
        """Return the first due time that is later than `moment`, or else infinity."""
        return self.next_due(moment, moment)

    def upcoming(self, now: float, number: int) -> list[float]:
        """Return the next so many due times. There are none if it is due only after a boot."""
        return [*islice(self.times(now, now), number)]


def _is_wildcard(fields: str) -> bool:
    """Tell whether an expression keeps a pace, as `*/5 * * * *` does, and no fixed times of day."""
    return any(field.startswith("*") for field in fields.split()[:2])


def _times_after(moment: float, fields: str, zone: tzinfo | None) -> Iterator[float]:
    """Yield an expression's due times in order. One at the end of a gap may come several times."""
    # If the clock is about to go back, readings that have passed will come again.
    later = _reading(moment + _LARGEST_CHANGE, zone)
    start = min(_reading(moment, zone), later - timedelta(seconds=_LARGEST_CHANGE))
    is_wildcard = _is_wildcard(fields)
    repeats: deque[float] = deque()
    for reading in CronSim(fields, start):
        moments = _moments(reading.replace(tzinfo=zone), is_wildcard)
        while moments and repeats and repeats[0] < moments[0]:
            yield repeats.popleft()
        if moments and moments[0] > moment:
            yield moments[0]
        repeats.extend(each for each in moments[1:] if each > moment)


def _reading(moment: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _moments(reading: datetime, is_wildcard: bool) -> list[float]:
    """Return when a reading is due. On the day of a change, the clock may skip or repeat it."""
    first, second = reading.timestamp(), reading.replace(fold=1).timestamp()
    if first <= second:
        return [first, second] if is_wildcard and first < second else [first]
    # The clock skips it. A fixed time is then due at the first minute that does come.
    return [] if is_wildcard else _moments(reading + timedelta(minutes=1), is_wildcard)


def parse(value: object) -> Schedule | None:
    """Read cron's five fields, a nickname, or a list of them. An empty value is no schedule."""
    if value in ("", []):
        return None
    entries = value if isinstance(value, list) else [value]
    if len(entries) > _MOST_EXPRESSIONS:
        raise values.BadValue(value, f"a list of up to {_MOST_EXPRESSIONS} schedules")
    texts = [" ".join(values.word(entry).split()) for entry in entries]
    expressions = {_expression(text) for text in texts if text.lower() != _REBOOT}
    at_boot = any(text.lower() == _REBOOT for text in texts)
    return Schedule("; ".join(texts), tuple(sorted(expressions)), at_boot)


def parse_zone(value: object) -> tzinfo | None:
    """Read the IANA name of a time zone. An empty text means the host's."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError  # few configs need it

    try:
        return None if value == "" else ZoneInfo(values.word(value).strip())
    except (ZoneInfoNotFoundError, ValueError, OSError):
        should_be = 'a time zone in the tzdata of this host, such as "Europe/Berlin"'
        raise values.BadValue(value, should_be) from None


def _expression(text: str) -> str:
    fields = _NICKNAMES.get(text.lower(), text)
    if problem := _problem(fields):
        raise values.BadValue(text, f"a schedule: {problem}")
    return fields


def _problem(fields: str) -> str | None:
    if fields.startswith("@"):
        return f"choose from {', '.join([*_NICKNAMES, _REBOOT])}"
    if len(fields.split()) != len(_RANGES) or len(fields) > _LONGEST:
        return 'it needs five fields (minute, hour, day, month, weekday), as in "30 2 * * *"'
    try:
        return None if next(CronSim(fields, datetime(2000, 1, 1)), None) else "it is never due"
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        return f"its {field} is wrong. Use {_RANGES.get(field, 'numbers')}, with * , - and /"
