"""Reading the values that people type, whether TOML gave them a type or not."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from typing import NamedTuple

from spoold.errors import Refusal

_NUMBER = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms msec",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_BYTES = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
MOST_LOCKS = 100
_LONGEST_LOCK = 255
_CENTURY = 100 * 365 * 86400
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class BadValue(Refusal):
    """Says what the value should be. Whoever catches it knows where it stood."""

    def __init__(self, value: object, should_be: str) -> None:
        shown = "this" if isinstance(value, dict | list) else f'"{_text(value)[:60]}"'
        super().__init__(f"{shown} is not {should_be}")


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 100:
        return "a huge number"
    return str(value).strip()


def duration(value: object) -> float:
    text = _text(value).lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    term = rf"{_NUMBER}\s*([a-z]+)\s*"
    if len(text) < 100 and re.fullmatch(f"(?:{term})+", text):
        terms = re.findall(term, text)
        seconds = sum(float(number) * _SECONDS.get(unit, math.nan) for number, unit in terms)
        if seconds <= _CENTURY:
            return seconds
    raise BadValue(value, 'a duration such as 90, 1.5s or "1h 30m"')


class Rate(NamedTuple):
    starts: int
    span: float  # in seconds


def rate(value: object) -> Rate | None:
    """Read `10/m` or `100/2h`. An empty text means that there is no limit."""
    if value == "":
        return None
    starts, _, span = (part.strip() for part in _text(value).partition("/"))
    with suppress(BadValue):
        if seconds := duration(f"1{span}" if span[:1].isalpha() else span):
            return Rate(whole(1, 10**6)(starts), seconds)
    raise BadValue(value, 'a rate such as "10/m" or "100/2h"')


def umask(value: object) -> str:
    """Read a mask in octal. A TOML number is refused, since 0o77 cannot be told from 63."""
    if isinstance(value, str) and re.fullmatch(r"(0o?)?[0-7]{1,3}", value.strip()):
        return f"{int(value, 8):03o}"
    raise BadValue(value, 'a umask in octal such as "077"; in the config it needs the quotes')


def size(value: object) -> int:
    """Read a size. K, KB and KiB all mean 1024, as K does to systemd."""
    if match := re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", _text(value).lower()):
        length = int(float(match[1]) * _BYTES[match[2]])
        if length < 1 << 62:
            return length
    raise BadValue(value, "a size such as 512M or 2GiB")


def size_from(least: int, spelt: str) -> Callable[[object], int]:
    def parse(value: object) -> int:
        if size(value) < least:
            raise BadValue(value, f"a size of {spelt} or more")
        return size(value)

    return parse


def whole(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        text = _text(value)
        if re.fullmatch(r"[-+]?\d{1,20}", text) and least <= int(text) <= most:
            return int(text)
        raise BadValue(value, f"a whole number from {least:,} to {most:,}")

    return parse


def positive(value: object) -> float:
    if re.fullmatch(_NUMBER, _text(value)) and (number := float(_text(value))) > 0:
        return number
    raise BadValue(value, "a number above 0")


def cores(value: object) -> float:
    if match := re.fullmatch(rf"{_NUMBER}\s*(%?)", _text(value)):
        share = float(match[1]) / (100 if match[2] else 1)
        if 0.01 <= share <= 10_000:
            return share
    raise BadValue(value, "a number of cores such as 2, 0.5 or 50%")


def switch(value: object) -> bool:
    try:
        return {**_TRUTH, "1": True, "0": False}[_text(value).lower()]
    except KeyError:
        raise BadValue(value, "true or false") from None


def switch_or_word(value: object) -> bool | str:
    if isinstance(value, bool):
        return value
    return _TRUTH.get(word(value).lower(), word(value))


def word(value: object) -> str:
    """Read any text that a command line can hold."""
    if type(value) is int:
        return _text(value)
    if isinstance(value, str) and value and "\0" not in value:
        return value
    raise BadValue(value, "a piece of text")


def absolute_path(value: object) -> str:
    if not word(value).startswith("/"):
        raise BadValue(value, "an absolute path")
    return word(value)


def words(value: object) -> list[str]:
    parts = value if isinstance(value, list) else word(value).split(",")
    return [word(word(part).strip()) for part in parts]


def lock_names(value: object) -> list[str]:
    names = words(value)
    are_plain = all(len(name) <= _LONGEST_LOCK and name.isprintable() for name in names)
    if len(names) > MOST_LOCKS or not are_plain:
        raise BadValue(value, f"up to {MOST_LOCKS} names of {_LONGEST_LOCK} printable characters")
    return names


def variables(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        if any(isinstance(item, dict | list) for item in value.values()):
            raise BadValue(value, "a table of NAME = text")
        value = [f"{k}={v if isinstance(v, str) else _text(v)}" for k, v in value.items()]
    found = {}
    for setting in value if isinstance(value, list) else [value]:
        name, equals, text = word(setting).partition("=")
        if not equals or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise BadValue(name, "a variable's setting such as NAME=value")
        found[name] = text
    return found


def moment(value: object) -> str:
    """Check a time, and keep it as text: a time of day means nothing without the day."""
    _parse_moment(_text(value))
    return _text(value)


def next_moment(text: str, now: float) -> float:
    return _nearest(text, now, days=1)


def last_moment(text: str, now: float) -> float:
    return _nearest(text, now, days=-1)


def _nearest(text: str, now: float, days: int) -> float:
    """Return a time's nearest occurrence: after `now` if `days` is 1, and before it if -1."""
    parsed = _parse_moment(text)
    if isinstance(parsed, datetime):
        return parsed.timestamp()
    today = datetime.combine(datetime.fromtimestamp(now, parsed.tzinfo).date(), parsed)
    if (today.timestamp() - now) * days < 0:
        today += timedelta(days=days)
    return today.timestamp()


def _parse_moment(text: str) -> datetime | time_of_day:
    try:
        if re.match(r"\d\d?:", text):
            return time_of_day.fromisoformat(text if text[2] == ":" else f"0{text}")
        if date(1971, 1, 1) <= date.fromisoformat(text[:10]) < date(2200, 1, 1):
            return datetime.fromisoformat(text)
    except (ValueError, IndexError):
        pass
    raise BadValue(text, 'a time such as 03:00 or "2030-01-31 03:00"')
