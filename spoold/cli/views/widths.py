"""Measuring text by the columns that it fills. rich knows this too, but is slow to import."""

from itertools import accumulate
from unicodedata import category, east_asian_width


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_width, text))


def shorten(name: str, room: int) -> str:
    """Cut out the middle, since names that begin alike differ in a number at the end."""
    if width(name) <= room:
        return name
    if room < 1:
        return ""
    tail = _start(name[::-1], (room - 1) // 2)[::-1]
    return f"{_start(name, room - 1 - width(tail))}…{tail}"


def _start(text: str, room: int) -> str:
    fitting = sum(total <= room for total in accumulate(map(_width, text)))
    return text[:fitting]


def _width(character: str) -> int:
    if category(character) in ("Mn", "Me"):
        return 0
    return 2 if east_asian_width(character) in "WF" else 1
