"""Whether systemd can give a task the scope that `memory` and `cpu` need."""

import os
import shutil

from spoold.errors import Refusal
from spoold.model.options import Settings

_CGROUPS = "/sys/fs/cgroup"


def require(options: Settings) -> None:
    """Raise a Refusal if a limit among the options would not be enforced."""
    for limit in ("memory", "cpu"):
        if options.get(limit) and (obstacle := _obstacle(limit)):
            raise Refusal(f"{limit} needs a systemd scope, and {obstacle}. Leave the option out.")


def _obstacle(controller: str) -> str | None:
    """Look for the controller too: systemd accepts a limit without one, and enforces nothing."""
    if not os.path.isdir("/run/systemd/system") or not shutil.which("systemd-run"):
        return "systemd is not running"
    if not (uid := os.geteuid()):
        in_version_1 = os.access(f"{_CGROUPS}/{controller}", os.W_OK)
        if in_version_1 or controller in _controllers(_CGROUPS):
            return None
        return f"this host or container gives systemd no {controller} controller"
    if not os.path.exists(f"{os.environ.get('XDG_RUNTIME_DIR')}/systemd/private"):
        return "the daemon's user has no systemd manager"
    if controller in _controllers(f"{_CGROUPS}/user.slice/user-{uid}.slice/user@{uid}.service"):
        return None
    return f"users may not limit {controller} on this host"


def _controllers(cgroup: str) -> list[str]:
    try:
        with open(f"{cgroup}/cgroup.controllers", encoding="ascii") as file:
            return file.read().split()
    except OSError:
        return []
