"""The keys that make a queue a hot folder, whose dropped files are data for a command."""

from typing import Any, NamedTuple

from spoold.config.key import Key
from spoold.errors import BadConfig
from spoold.model import values

SETTLE = 2.0

KEYS = {
    "handler": Key(
        values.word,
        "A shell command that gets each dropped file as $1. Files are then data, and never run.",
        inherited=False,
    ),
    "match": Key(
        values.words,
        "With handler: globs of the names to take, in any letter case.",
        "all",
        inherited=False,
    ),
    "marker": Key(
        values.word,
        "With handler: a suffix such as .ok. A file is taken once its marker is there.",
        inherited=False,
    ),
    "done": Key(
        values.word,
        'With handler: where a file goes after a success, or "delete".',
        ".done/ in the spool",
        inherited=False,
    ),
    "failed": Key(
        values.word,
        "With handler: where a file goes after a failure.",
        ".failed/ in the spool",
        inherited=False,
    ),
}


class HotFolder(NamedTuple):
    handler: str
    match: list[str] | None = None
    marker: str | None = None
    done: str = ".done"
    failed: str = ".failed"

    def command(self, shell: list[str], path: str) -> list[str]:
        """Return the command that hands a file to the handler."""
        return [*shell, "-c", self.handler, "handler", path]


def of_queue(name: str, spool: str, section: dict[str, Any]) -> HotFolder | None:
    """Gather these keys from a queue's parsed table. Return None for a queue of scripts."""
    keys = {key: value for key, value in section.items() if key in KEYS}
    if keys and "handler" not in keys:
        raise BadConfig(f'queue "{name}" has "{next(iter(keys))}", which needs a "handler".')
    return HotFolder(**keys) if keys else None
