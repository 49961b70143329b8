"""Cron's expressions, and the moments at which they fall due in local time.

cronsim finds the readings of the clock that match. What they mean when the clock is changed is
decided here, because cronsim wants a named zone, and in a repeated hour can answer with the past.
"""

from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from cronsim import CronSim, CronSimError

from spoold.model import values

# Debian's cron takes a change of the clock that is larger than this for a correction.
_LARGEST_CHANGE = 3 * 3600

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
_LONGEST = 1000


class Schedule(NamedTuple):
    """When a job is due, by cron's five fields."""

    text: str  # as the config spells it
    fields: str

    @property
    def is_wildcard(self) -> bool:
        """Tell whether it keeps a pace, as `*/5 * * * *` does, and not fixed times of day."""
        return any(field.startswith("*") for field in self.fields.split()[:2])

    def after(self, moment: float) -> float:
        """Return the first due time that is later than `moment`."""
        # If the clock is about to go back, readings that have passed will come again.
        later = datetime.fromtimestamp(moment + _LARGEST_CHANGE)
        start = min(datetime.fromtimestamp(moment), later - timedelta(seconds=_LARGEST_CHANGE))
        found = inf
        for reading in CronSim(self.fields, start):
            moments = self._moments(reading)
            found = min([found, *(each for each in moments if each > moment)])
            if moments and moments[0] > moment:
                break
        return found

    def upcoming(self, now: float, number: int) -> list[float]:
        """Return the next so many due times."""
        times = [now]
        for _ in range(number):
            times.append(self.after(times[-1]))
        return times[1:]

    def next_due(self, served: float, now: float) -> float:
        """Return when it is due, if each time up to `served` has had its run. That may be past.

        When the clock has been set back, fixed times are not repeated unless the step was a
        correction, while a wildcard keeps its pace by the new time.
        """
        is_rewound = served - now > (60 if self.is_wildcard else _LARGEST_CHANGE)
        return self.after(now if is_rewound else served)

    def _moments(self, reading: datetime) -> list[float]:
        """Return when a reading is due. On the day of a change, the clock may skip or repeat it."""
        first, second = reading.timestamp(), reading.replace(fold=1).timestamp()
        if first <= second:
            return [first, second] if self.is_wildcard else [first]
        # The clock skips it. A fixed time is then due at the first minute that does come.
        return [] if self.is_wildcard else self._moments(reading + timedelta(minutes=1))


def parse(value: object) -> Schedule | None:
    """Read cron's five fields or a nickname. An empty text means that there is no schedule."""
    if value == "":
        return None
    text = " ".join(values.word(value).split())
    fields = _NICKNAMES.get(text.lower(), text)
    if problem := _problem(fields):
        raise values.BadValue(value, f"a schedule: {problem}")
    return Schedule(text, fields)


def _problem(fields: str) -> str | None:
    if fields.startswith("@"):
        return f"choose from {', '.join(_NICKNAMES)}"
    if len(fields.split()) != len(_RANGES) or len(fields) > _LONGEST:
        return 'it needs five fields (minute, hour, day, month, weekday), as in "30 2 * * *"'
    try:
        return None if next(CronSim(fields, datetime(2000, 1, 1)), None) else "it is never due"
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        return f"its {field} is wrong. Use {_RANGES.get(field, 'numbers')}, with * , - and /"
