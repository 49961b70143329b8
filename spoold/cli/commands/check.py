import os
import sys

import click

from spoold.cli.flags import path_flags, where
from spoold.text import count, printable


@click.command("check")
@path_flags
def command() -> int:
    """Check the config, the directories and the state.

    Each fault comes with the way to mend it, and nothing is changed.

    \b
    Example:
      sudo spoold check && sudo systemctl reload spoold
    """
    from spoold.config import accounts, file
    from spoold.daemon import checkup

    paths = where()
    checkup.require_ours(paths)
    config = file.load(paths)
    faults = list(checkup.faults(paths, config))
    for message in dict.fromkeys(map(str, faults)):
        print(f"spoold: {printable(message)}", file=sys.stderr)
    if faults:
        return faults[0].status
    found = "is in order" if os.path.exists(paths.config) else "is absent, so the defaults hold"
    print(printable(f"{paths.config} {found}."))
    for name, queue in config.queues.items():
        slots, user = count(queue.slots, "slot"), accounts.user_name(queue.uid)
        print(printable(f"queue {name}: {slots}; what is copied to {queue.spool} runs as {user}"))
    return 0
