"""Whether systemd can give a task the scope that `memory` and `cpu` need."""

import os
import shutil

from spoold.errors import Refusal
from spoold.model.options import Settings


def require(options: Settings) -> None:
    for limit in ("memory", "cpu"):
        if options.get(limit) and (obstacle := _obstacle(limit)):
            raise Refusal(f"{limit} needs a systemd scope, and {obstacle}. Leave the option out.")


def _obstacle(controller: str) -> str | None:
    if not os.path.isdir("/run/systemd/system") or not shutil.which("systemd-run"):
        return "systemd is not running"
    if not (uid := os.geteuid()):
        return None
    if not os.path.exists(f"{os.environ.get('XDG_RUNTIME_DIR')}/systemd/private"):
        return "the daemon's user has no systemd manager"
    # A user's manager accepts a limit that it has no controller for, and enforces nothing.
    cgroup = f"/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service"
    try:
        with open(f"{cgroup}/cgroup.controllers", encoding="ascii") as file:
            delegated = file.read().split()
    except OSError:
        delegated = []
    return None if controller in delegated else f"users may not limit {controller} on this host"
