"""The task options as flags, made from the model's table."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

from spoold.cli.flags import F, complete_task
from spoold.errors import Refusal, WrongUsage
from spoold.model.options import OPTIONS
from spoold.protocol.submission import checked_flags


class TaskCommand(click.Command):
    """Takes `--kill_after` for `--kill-after`, and a bare `--unique`; notes what followed `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.token_normalize_func = lambda name: name.replace("_", "-")
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["after --"] = args[end + 1 :]
        for index in [index for index in range(end) if args[index] == "--unique"]:
            following = [*args, "-"][index + 1]
            if following.startswith("-"):
                args[index] = "--unique=true"
            elif os.path.isfile(following):  # it would be taken for the key, and never run
                raise WrongUsage(f"write --unique=true {following}, or --unique=KEY.")
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if ctx.info_name == "submit" and not error.possibilities:
                ctx.fail(f"{error.message} If it is a command's own, put -- before that command.")
            raise


def task_flags(hidden: Collection[str] = ()) -> Callable[[F], F]:
    """Add a flag for each option. The command passes their values to `given`."""

    def decorate(function: F) -> F:
        for name in reversed(OPTIONS):
            option = OPTIONS[name]
            function = click.option(
                f"--{name.replace('_', '-')}",
                help=option.meaning,
                metavar=option.placeholder,
                multiple=option.repeats,
                default=None,
                hidden=name in hidden,
                shell_complete=complete_task if name == "after" else None,
                is_flag=None if option.placeholder else True,
            )(function)
        return function

    return decorate


def given(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the options that were set, checked, as `options.parse` takes them."""
    pairs = [
        (name, str(each))
        for name, value in flags.items()
        if value is not None
        for each in (value if OPTIONS[name].repeats else [value])
    ]
    try:
        return checked_flags([(name.replace("_", "-"), value) for name, value in pairs])
    except Refusal as mistake:
        raise WrongUsage(f"--{mistake}") from None
