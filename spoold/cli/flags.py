"""The flags and arguments that several commands take."""

import pwd
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from spoold.config import paths
from spoold.config.paths import Paths
from spoold.errors import Refusal, WrongUsage
from spoold.model import values
from spoold.model.names import is_id

F = TypeVar("F", bound=Callable[..., Any])

_PATH_FLAGS = "spoold.path_flags"


def _remember(ctx: click.Context, flag: click.Parameter, value: object) -> None:
    if value:
        ctx.meta.setdefault(_PATH_FLAGS, {})[flag.name] = value


def path_flags(function: F) -> F:
    """Add --root and --user, before or after the subcommand. `where()` has the result."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _remember, "is_eager": True}
    root = click.option(
        "--root",
        metavar="DIR",
        type=click.Path(file_okay=False, readable=False),
        help="Use the daemon that keeps all its files under DIR. Also: SPOOLD_ROOT.",
        **shared,
    )
    user = click.option("--user", is_flag=True, help="Use your own daemon.", **shared)
    return root(user(function))


def where(ctx: click.Context | None = None) -> Paths:
    chosen = (ctx or click.get_current_context()).meta.get(_PATH_FLAGS, {})
    if len(chosen) > 1:
        raise WrongUsage("give --root or --user, not both.")
    return paths.find(**chosen)


class Value(click.ParamType[Any]):
    """Reads a flag's value as the config would read it."""

    def __init__(self, name: str, parse: Callable[[object], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except Refusal as error:
            self.fail(f"{error}.", param, ctx)


def _past(value: object) -> float:
    try:
        return time.time() - values.duration(value)
    except values.BadValue:
        pass
    try:
        return values.last_moment(str(value), time.time())
    except values.BadValue:
        should_be = 'a duration such as 2h, or a time such as 03:00 or "2030-01-31 03:00"'
        raise values.BadValue(value, should_be) from None


DURATION = Value("duration", values.duration)
PAST = Value("time", _past)


def complete_queue(ctx: click.Context, _: click.Parameter, typed: str) -> list[Any]:
    from spoold.cli import completion

    return _offer(completion.queues, ctx, typed)


def complete_task(ctx: click.Context, _: click.Parameter, typed: str) -> list[Any]:
    from spoold.cli import completion

    return _offer(completion.tasks, ctx, typed)


def _offer(find: Callable[[Paths, str], list[Any]], ctx: click.Context, typed: str) -> list[Any]:
    try:
        return find(where(ctx), typed)
    except (Refusal, OSError):
        return []


def queue_flag(meaning: str) -> Callable[[F], F]:
    return click.option("--queue", metavar="QUEUE", help=meaning, shell_complete=complete_queue)


def states_flag(meaning: str, choices: Sequence[str]) -> Callable[[F], F]:
    choice = click.Choice([str(each) for each in choices])
    return click.option(
        "--state", "states", metavar="STATE", type=choice, multiple=True, help=meaning
    )


def _uid(value: object) -> int:
    try:
        return int(str(value)) if is_id(str(value)) else pwd.getpwnam(str(value)).pw_uid
    except (KeyError, ValueError):
        raise values.BadValue(value, "a user of this host") from None


owner_flag = click.option(
    "--owner",
    metavar="USER",
    type=Value("user", _uid),
    help="Only the tasks that USER submitted, or that run as USER.",
)
queue_argument = click.argument("queue", required=False, shell_complete=complete_queue)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
jobs_flag = click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(min=0),
    help="How many at once; 0: no limit. Default: the CPUs, or the queue's slots.",
)
lender_flag = queue_flag("Borrow each slot from this queue. Also: SPOOLD_QUEUE.")


def task_argument(metavar: str) -> Callable[[F], F]:
    """Add the argument `task` or `tasks`, given as a usage line spells it, such as [TASK]..."""
    takes_many = metavar.endswith("...")
    return click.argument(
        "tasks" if takes_many else "task",
        metavar=metavar,
        nargs=-1 if takes_many else 1,
        required=not metavar.startswith("["),
        shell_complete=complete_task,
    )
