"""xargs, parallel and sem, for the list of commands and for when --root stands before them."""

import os

import click

from spoold.cli import drop_ins
from spoold.cli.flags import where
from spoold.config.paths import VARIABLES


class DropIn(click.Command):
    """Leaves all arguments, --help too, to the front end's own parser."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return []

    def invoke(self, ctx: click.Context) -> int:
        environment = where(ctx).environment
        for name in VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(environment)
        return drop_ins.run(str(self.name), ctx.args)


xargs = DropIn("xargs", short_help="Stand in for GNU xargs.")
parallel = DropIn("parallel", short_help="Stand in for GNU parallel.")
sem = DropIn("sem", short_help="Stand in for GNU sem.")
