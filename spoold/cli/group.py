"""The `spoold` command, which imports a subcommand only when it is asked for."""

import signal
from importlib import import_module

import click

from spoold import __version__
from spoold.cli.dying import die_of
from spoold.cli.flags import path_flags
from spoold.reporting.text import printable, suggestion

SECTIONS = {
    "Tasks": ("submit", "wait", "log", "cancel", "retry", "priority"),
    "Seeing what happens": ("status", "jobs", "list", "show", "top", "timeline", "metrics"),
    "Fan-out in the foreground": ("run", "shell", "xargs", "parallel", "sem"),
    "Queues and jobs": ("pause", "resume", "slots", "prune"),
    "Leaving cron": ("import-crontab",),
    "The daemon": ("serve", "check", "reload", "install", "uninstall"),
}

# A command is `command` in the module of its name, or has its own name in one of these.
_SHARED_MODULES = {
    "control": ("cancel", "retry", "priority", "slots", "reload"),
    "drop_ins": ("xargs", "parallel", "sem"),
    "installation": ("install", "uninstall"),
    "pause": ("pause", "resume"),
}
# What people type who know other tools.
_HINTS = {
    **dict.fromkeys(("kill", "rm"), 'To end a task, use "cancel".'),
    "start": 'Use systemctl for the service, or "serve" for a daemon in the foreground.',
    **dict.fromkeys(("stop", "restart"), 'Use systemctl for the service, or "cancel" for a task.'),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        shared = next((m for m, names in _SHARED_MODULES.items() if cmd_name in names), None)
        module = import_module(f"spoold.cli.commands.{shared or cmd_name.replace('-', '_')}")
        command: click.Command = getattr(module, cmd_name if shared else "command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            hint = _HINTS.get(args[0]) or suggestion(args[0], names)
            ctx.fail(f'there is no command "{printable(args[0])}". {hint}')
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit 1, which means that a task failed
            die_of(signal.SIGPIPE)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:9}", c.get_short_help_str(66)) for c in commands])


@click.group("spoold", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="spoold %(version)s")
@path_flags
def spoold() -> None:
    """Run jobs on a schedule, and the scripts that are copied into a directory.

    Queues let so many run at a time. Jobs and queues are set in /etc/spoold.toml.

    \b
    Example:
      sudo cp backup.sh /var/spool/spoold/
      sudo spoold log -f backup.sh
      sudo spoold jobs
    """


def run(arguments: list[str]) -> int:
    """Run a subcommand and return its exit status. One that returns nothing has succeeded."""
    try:
        return spoold.main(arguments, prog_name="spoold", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
