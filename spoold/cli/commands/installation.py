"""`spoold install` and `spoold uninstall`."""

import click

from spoold.cli.flags import where
from spoold.config import paths
from spoold.errors import WrongUsage
from spoold.installer.service import Installer
from spoold.reporting.text import printable

_user_flag = click.option("--user", is_flag=True, help="Your own service, and not the system's.")


@click.command("install")
@_user_flag
@click.option("--no-start", is_flag=True, help="Neither enable nor start the service.")
def install(user: bool, no_start: bool) -> None:
    """Set up and start the systemd service.

    This is for a spoold that came from pip, pipx or uv. It writes the units and the config, makes
    the directories and the links, and overwrites no file that you have edited. Run it again after
    an upgrade: running tasks go on.

    \b
    Example:
      sudo /opt/spoold/bin/spoold install
    """
    for step in _installer(user).install(start=not no_start):
        print(printable(step), flush=True)


@click.command("uninstall")
@_user_flag
def uninstall(user: bool) -> None:
    """Stop the service, and undo `spoold install`.

    Files that you have edited are kept, and so are all tasks and their history.

    \b
    Example:
      spoold uninstall --user
    """
    for step in _installer(user).uninstall():
        print(printable(step), flush=True)


def _installer(user: bool) -> Installer:
    chosen = paths.find(user=True) if user else where()
    if "SPOOLD_ROOT" in chosen.environment:
        raise WrongUsage("a daemon under --root or SPOOLD_ROOT has no service. Run: spoold serve")
    return Installer(chosen)
