"""`spoold shell`: printing the functions that limit a script's background jobs."""

import sys

import click

from spoold.cli.flags import jobs_flag, lender_flag, path_flags, where
from spoold.errors import Refusal, WrongUsage
from spoold.fanout import shell
from spoold.fanout.pool import Lender


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _make_eval_fail(error.exit_code)
            raise


@click.command("shell", cls=_Command)
@jobs_flag
@lender_flag
@path_flags
def command(jobs: int | None, queue: str | None) -> int:
    """Limit a shell script's background jobs.

    This prints three functions for bash or any POSIX sh. spoold_slot waits for a slot, which the
    next background job holds until it ends. spoold_go waits for a slot and runs a command in the
    background. spoold_wait waits for all jobs, and fails if a command of spoold_go did.

    \b
    Example:
      eval "$(spoold shell -j 10)"
      for host in $hosts; do spoold_slot; backup "$host" & done
      wait
    """
    if sys.stdout.isatty():
        raise WrongUsage('this prints code for a shell. Run: eval "$(spoold shell)"')
    try:
        return shell.start(jobs, Lender.named(queue, where()))
    except Refusal as refusal:
        _make_eval_fail(refusal.status)
        raise


def _make_eval_fail(status: int) -> None:
    if not sys.stdout.isatty():
        print(shell.refusing_code(status))
