"""The keys that make a queue a hot folder, whose dropped files are data for a command."""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

from spoold.config.keys import arguments, key
from spoold.errors import BadConfig
from spoold.model import values

DELETE = "delete"


def _globs(value: object) -> tuple[str, ...]:
    if not (globs := values.words(value)):
        raise values.BadValue(value, 'one or more globs, such as "*.pdf"')
    return tuple(globs)


def _suffix(value: object) -> str:
    if any(character in values.word(value) for character in "/*?"):
        raise values.BadValue(value, 'a suffix such as ".ok"')
    return values.word(value)


@dataclass(frozen=True)
class HotFolder:
    """The keys of a queue that has a handler.

    `done` and `failed` are relative to the spool if they lie within it, and otherwise absolute.
    """

    handler: str = key(
        "",
        values.word,
        "A shell command that gets each dropped file as $1. Files are then data, and never run.",
    )
    match: tuple[str, ...] = key(
        (), _globs, "With handler: globs of the names to take, in any letter case.", "all"
    )
    marker: str = key(
        "", _suffix, "With handler: a suffix such as .ok. A file is taken once its marker is there."
    )
    done: str = key(
        ".done",
        values.word,
        'With handler: where a file goes after a success, or "delete".',
        ".done/ in the spool",
    )
    failed: str = key(
        ".failed",
        values.word,
        "With handler: where a file goes after a failure.",
        ".failed/ in the spool",
    )

    def directory_for(self, succeeded: bool) -> str:
        """Return where files go. With "delete", that is for what a handler leaves beside one."""
        if not succeeded:
            return self.failed
        return ".done" if self.done == DELETE else self.done

    def outside(self) -> list[str]:
        """Return those of `done` and `failed` that do not lie within the spool."""
        return [path for path in (self.done, self.failed) if os.path.isabs(path)]

    def command(self, shell: list[str], path: str) -> list[str]:
        """Return the command that hands a file to the handler."""
        return [*shell, "-c", self.handler, "handler", path]

    @staticmethod
    def handler_in(command: list[str]) -> str:
        return command[-3]


def of_queue(name: str, spool: str, section: dict[str, Any]) -> HotFolder | None:
    """Gather these keys from a queue's parsed table. Return None for a queue of scripts."""
    keys = arguments(HotFolder, section)
    if keys and "handler" not in keys:
        raise BadConfig(f'queue "{name}" has "{next(iter(keys))}", which needs a "handler".')
    if keys and not spool:
        raise BadConfig(f'queue "{name}" has a "handler", which needs a "spool".')
    if keys.get("failed") == DELETE:
        raise BadConfig(f'queue "{name}": "failed" must be a directory, so that nothing is lost.')
    for outcome in ("done", "failed"):
        if keys.get(outcome, DELETE) != DELETE:
            keys[outcome] = _directory(f'"{outcome}" of queue "{name}"', spool, keys[outcome])
    return HotFolder(**keys) if keys else None


def follow(name: str, spool: str, folder: HotFolder, real: Mapping[str, str]) -> HotFolder:
    """Make `done` and `failed` relative to the spool where a link leads them into it."""

    def followed(outcome: str, path: str) -> str:
        if not os.path.isabs(path):
            return path
        return _within(f'"{outcome}" of queue "{name}"', real[spool], real[path]) or path

    done = followed("done", folder.done)
    failed = followed("failed", folder.failed)
    return replace(folder, done=done, failed=failed)


def require_not_run(
    name: str, folder: HotFolder, script_spools: Container[str], real: Mapping[str, str]
) -> None:
    """Refuse a `done` or `failed` that is a spool of scripts, given by their real paths."""
    for path in folder.outside():
        if real.get(path, path) in script_spools:
            raise BadConfig(
                f'queue "{name}" moves its files to {path}, where they would be run as scripts. '
                "Choose another directory."
            )


def _directory(title: str, spool: str, spelling: str) -> str:
    if spelling.startswith("~"):
        raise BadConfig(f"{title} begins with ~. Write the whole path.")
    path = os.path.normpath(os.path.join(spool, spelling))
    return _within(title, spool, path) or path


def _within(title: str, spool: str, path: str) -> str | None:
    """Return a path relative to the spool, if it lies there."""
    if path == spool:
        raise BadConfig(f"{title} is its spool, so each file would be handled for ever.")
    if not path.startswith(f"{spool}/"):
        return None
    inner = path.removeprefix(f"{spool}/")
    return f"./{inner}" if inner == DELETE else inner  # which is a directory's name here
