"""The task options as flags, made from the model's table."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

from spoold.cli.flags import F, complete_task
from spoold.errors import Refusal, WrongUsage
from spoold.model import options
from spoold.model.options import OPTIONS


class Command(click.Command):
    """Takes `--kill_after` for `--kill-after`, and tells its function what followed a `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.token_normalize_func = lambda name: name.replace("_", "-")
        if "--" in args:
            ctx.meta["after --"] = args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)


def task_flags(names: Collection[str] = OPTIONS) -> Callable[[F], F]:
    """The function gets them as keyword arguments, for `given`."""

    def decorate(function: F) -> F:
        for name in reversed(list(names)):
            option = OPTIONS[name]
            function = click.option(
                f"--{name.replace('_', '-')}",
                help=option.meaning,
                metavar=option.placeholder,
                multiple=option.repeats,
                default=None,
                shell_complete=complete_task if name == "after" else None,
                is_flag=option.placeholder is None or None,
            )(function)
        return function

    return decorate


def given(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The options that were set, checked, as `options.parse` takes them."""
    pairs = [
        (name, str(each))
        for name, value in flags.items()
        if value is not None
        for each in (value if OPTIONS[name].repeats else [value])
    ]
    try:
        options.parse([(name.replace("_", "-"), value) for name, value in pairs])
    except Refusal as mistake:
        raise WrongUsage(f"--{mistake}") from None
    return pairs
