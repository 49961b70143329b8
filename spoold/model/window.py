"""Time windows: the hours of the week in which a queue may start tasks.

A window is read on the local wall clock, so it follows a change to or from daylight saving.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from spoold.model import values

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = 86400
_WEEK = 7 * _DAY
_QUARTER_HOUR = 900  # a time zone changes its offset only on one of these
_HOURS = re.compile(r"(?<![\d:])(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d)$")
_EXAMPLE = 'a window such as "22:00-06:00" or "Mon-Fri 09:00-17:00"'


class Window(NamedTuple):
    text: str  # as it was written
    openings: tuple[int, ...]  # in seconds from the start of Monday
    length: int  # in seconds


def parse(value: object) -> list[Window]:
    """Read one window or a list of them. An empty text or list means that there is none."""
    texts = value if isinstance(value, list) else [value]
    return [_window(text) for text in texts if text != ""]


def next_opening(windows: Sequence[Window], now: float) -> float:
    """Return the first time, from `now` on, that lies in one of the windows."""
    while True:
        clock = datetime.fromtimestamp(now)
        into_week = clock.weekday() * _DAY + clock.hour * 3600 + clock.minute * 60 + clock.second
        ages = [((into_week - at) % _WEEK, w.length) for w in windows for at in w.openings]
        if any(age < length for age, length in ages):
            return now
        # Never leap past a moment at which the wall clock may jump.
        to_opening = min(_WEEK - age for age, _ in ages)
        now = int(now) + min(to_opening, _QUARTER_HOUR - int(now) % _QUARTER_HOUR)


def _window(value: object) -> Window:
    text = " ".join(values.word(value).split())
    plain = text.lower().replace("\N{EN DASH}", "-")
    start, end = 0, _DAY
    if hours := _HOURS.search(plain):
        start, end = (int(hours[n]) * 3600 + int(hours[n + 1]) * 60 for n in (1, 3))
        plain = plain[: hours.start()].strip(" ,")
    days = _days(plain)
    if start >= _DAY or end > _DAY or start == end or not days:
        raise values.BadValue(value, _EXAMPLE)
    return Window(text, tuple(day * _DAY + start for day in days), (end - start) % _DAY or _DAY)


def _days(text: str) -> list[int]:
    """Return the days on which a window opens, from 0 for Monday, or none after a mistake."""
    found: list[int] = []
    for span in (text or "mon-sun").split(","):
        ends = [_day(name.strip()) for name in span.split("-")]
        if len(ends) > 2 or -1 in ends:
            return []
        found += [(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)]
    return found


def _day(name: str) -> int:
    """Return the number of the day that three or more letters name, or -1."""
    return next((n for n, day in enumerate(_DAYS) if len(name) > 2 and day.startswith(name)), -1)
