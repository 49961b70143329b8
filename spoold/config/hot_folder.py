"""The keys that make a queue a hot folder, whose dropped files are data for a command."""

import os
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from spoold.config.key import Key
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


KEYS = {
    "handler": Key(
        values.word,
        "A shell command that gets each dropped file as $1. Files are then data, and never run.",
        inherited=False,
    ),
    "match": Key(
        _globs,
        "With handler: globs of the names to take, in any letter case.",
        "all",
        inherited=False,
    ),
    "marker": Key(
        _suffix,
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
    """The keys of a queue that has a handler."""

    handler: str
    match: tuple[str, ...] = ()
    marker: str = ""
    # A directory within the spool is given relative to it, and any other by its absolute path.
    done: str = ".done"
    failed: str = ".failed"

    def directory_for(self, succeeded: bool) -> str:
        """Return where files go. With "delete", that is for what a handler leaves beside one."""
        return (".done" if self.done == DELETE else self.done) if succeeded else self.failed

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
    keys = {key: value for key, value in section.items() if key in KEYS}
    if keys and "handler" not in keys:
        raise BadConfig(f'queue "{name}" has "{next(iter(keys))}", which needs a "handler".')
    if keys.get("failed") == DELETE:
        raise BadConfig(f'queue "{name}": "failed" must be a directory, so that nothing is lost.')
    for key in ("done", "failed"):
        if keys.get(key, DELETE) != DELETE:
            keys[key] = _directory(f'"{key}" of queue "{name}"', spool, keys[key])
    return HotFolder(**keys) if keys else None


def follow(name: str, spool: str, folder: HotFolder, real: Mapping[str, str]) -> HotFolder:
    """Return the folder with any `done` or `failed` that a link leads into its spool relative."""

    def followed(key: str, path: str) -> str:
        if not os.path.isabs(path):
            return path
        return _within(f'"{key}" of queue "{name}"', real[spool], real[path]) or path

    done, failed = followed("done", folder.done), followed("failed", folder.failed)
    return folder._replace(done=done, failed=failed)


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
