"""The tables that come from the source."""

import os
from collections.abc import Mapping

from blocks import Table
from spoold import errors
from spoold.config import paths
from spoold.config.keys import Key
from spoold.model.options import OPTIONS

_STATUSES = {
    errors.Refusal: "A task did not succeed, or the request was refused.",
    errors.WrongUsage: "Wrong usage.",
    errors.BadState: "The state is damaged, or is from a newer spoold.",
    errors.NoDaemon: "No daemon answers, and nothing was changed.",
    errors.NoAnswer: "The daemon went away, and it is not known whether it did what was asked.",
    errors.WrongVersion: "The daemon is too old or too new for this command.",
    errors.NotAllowed: "You are not allowed. The message says what it takes.",
    errors.BadConfig: "The config or a directory has a fault.",
    errors.TimedOut: "`wait --timeout` ran out.",
}


def keys(table: Mapping[str, Key]) -> Table:
    rows = [(f"`{name}`", key.meaning, key.default) for name, key in table.items()]
    return Table(("Key", "Meaning", "Default"), list(rows))


def task_options() -> Table:
    rows = [
        (
            f"`{name}={option.placeholder}`" if option.placeholder else f"`{name}`",
            option.meaning + (" It may be repeated." if option.repeats else ""),
            option.default,
        )
        for name, option in OPTIONS.items()
    ]
    return Table(("Option", "Meaning", "Default"), list(rows))


def statuses() -> Table:
    rows = [(f"`{kind.status}`", meaning) for kind, meaning in _STATUSES.items()]
    return Table(("Status", "Meaning"), [("`0`", "Success."), *rows])


def every_place() -> Table:
    # Each directory is named after its variable, so that the paths read as patterns.
    names = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR")
    os.environ.update({name: f"/${name}" for name in names})
    columns = (paths.SYSTEM, paths.find(user=True), paths.find(root="/DIR"))

    def row(title: str, field: str, ending: str = "") -> tuple[str, ...]:
        system, *others = (getattr(each, field) + ending for each in columns)
        return (title, f"`{system}`", *(f"`{path[1:]}`" for path in others))

    return Table(
        ("What", "System", "`--user`", "`--root DIR`"),
        [
            row("The config", "config"),
            row("The default queue", "spool", "/"),
            row("The queue NAME", "queues", "/NAME/"),
            row("State and output", "state", "/"),
            row("The socket", "socket"),
        ],
    )
