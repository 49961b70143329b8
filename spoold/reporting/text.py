"""Values as people read them."""

import os
import time
from collections.abc import Iterable, Sequence

_MOST_NAMED = 5
_CJK_SPACE = "\u3000"  # other odd spaces look like a plain one, and so are spelt out


def printable(text: str) -> str:
    """Return text as one line that a terminal or the journal shows and does not obey."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == _CJK_SPACE else ascii(c)[1:-1] for c in unicode(text)
    )


def unicode(text: str) -> str:
    r"""Spell the bytes of a file name that are not UTF-8 as \xNN."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def os_error(error: OSError) -> str:
    """Return the system's words for an error, after the file that it names, if any."""
    where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
    return f"{where}{error.strerror or error}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], total: int | None = None) -> str:
    """List the first few names, and count the rest. `total` is for a list that is not whole."""
    more = (len(names) if total is None else total) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    while not parts[0][0]:
        del parts[0]
    return " ".join(f"{number}{unit}" for number, unit in parts[:2] if number)


def until(moment: float, now: float) -> str:
    """Spell a time to come, on the local clock and as a span."""
    clock = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(moment))
    return f"until {clock} (in {duration(max(moment - now, 0))})"


def paused(end: float | None, now: float) -> str:
    return f"paused {until(end, now)}" if end else "paused"


def size(length: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB"]
    while length >= 1024 and len(units) > 1:
        length /= 1024
        del units[0]
    return f"{length:.1f}".removesuffix(".0") + f" {units[0]}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, or else all of them."""
    from difflib import get_close_matches

    names = list(known)
    if nearest := get_close_matches(word[:100].lower(), names, n=1, cutoff=0.5):
        return f'Did you mean "{nearest[0]}"?'
    return f"Choose from: {', '.join(names)}."
