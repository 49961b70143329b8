"""Replies as `--json` shows them."""

from datetime import UTC, datetime
from functools import cache, lru_cache

_PLAIN = {str, int, float, type(None)}


def timestamp(seconds: float | None) -> str | None:
    """Spell a time by RFC 3339, in the local zone."""
    if seconds is None:
        return None
    whole, microseconds = divmod(round(seconds * 1_000_000), 1_000_000)
    clock, zone = _spell_second(whole)
    return f"{clock}.{microseconds:06}{zone}"


def document(value: object) -> object:
    """Turn a reply into JSON's types.

    A named tuple becomes an object, in which a field named *_at or *_until is a timestamp, and the
    fields of one named `task` stand in its place.
    """
    if isinstance(value, list):
        return [*map(document, value)]
    if not isinstance(value, tuple) or not (names := getattr(value, "_fields", None)):
        return value
    fields = dict(zip(names, value, strict=True))
    for name in _times(names):
        fields[name] = timestamp(fields[name])
    if not _PLAIN.issuperset(map(type, value)):
        fields = {k: v if type(v) in _PLAIN else document(v) for k, v in fields.items()}
    return fields.pop("task") | fields if isinstance(fields.get("task"), dict) else fields


@cache
def _times(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.endswith(("_at", "_until"))]


@lru_cache(64)  # a long listing has many times in each second
def _spell_second(whole: int) -> tuple[str, str]:
    spelt = datetime.fromtimestamp(whole, UTC).astimezone().isoformat()
    return spelt[:19], spelt[19:]
