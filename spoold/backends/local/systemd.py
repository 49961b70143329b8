"""Whether systemd can give a task what `memory`, `cpu` and the key `systemd` ask for."""

import os
import shutil
import time
from collections.abc import Sequence
from functools import cache

from spoold.config import accounts
from spoold.errors import Refusal
from spoold.model.launch import Launch
from spoold.model.options import Settings
from spoold.process import service
from spoold.process.spawn import CannotStart
from spoold.system.unit import Unit

_TIME_FOR_TRUE = 5.0
_CGROUPS = "/sys/fs/cgroup"
_CONTROLLERS = {"MemoryMax": "memory", "MemoryHigh": "memory", "CPUQuota": "cpu"}


def require(options: Settings, properties: Sequence[str]) -> None:
    """Raise a Refusal if a limit among the options, or a property, would not be enforced."""
    if properties and not _is_running():
        raise Refusal('"systemd" confines its tasks, and systemd is not running.')
    if properties and os.geteuid():  # a user's manager passes over what it has no right to do
        raise Refusal('"systemd" confines its tasks, which only a daemon of root\'s can do.')
    for name in (setting.partition("=")[0] for setting in properties):
        if name in _CONTROLLERS and (obstacle := _obstacle(_CONTROLLERS[name])):
            raise Refusal(f"{name} would not be enforced: {obstacle}. Leave the property out.")
    for limit in ("memory", "cpu"):
        if options.get(limit) and (obstacle := _obstacle(limit)):
            raise Refusal(f"{limit} needs a systemd scope, and {obstacle}. Leave the option out.")


def try_out(uid: int, properties: list[str]) -> None:
    """Raise a Refusal unless `true` works under these properties. Only systemd can judge them."""
    if _problem(uid, *properties):
        for count, setting in enumerate(properties, 1):  # it often does not say which is at fault
            if problem := _problem(uid, *properties[:count]):
                raise Refusal(f"{setting.partition('=')[0]} cannot be applied. {problem}")


@cache
def _problem(uid: int, *properties: str) -> str | None:
    account = accounts.account(uid)
    launch = Launch(["true"], None, ["/"], {"SPOOLD_TASK_ID": "check"}, 0o022, None, 0)._replace(
        token=os.urandom(12).hex(),
        credentials=account.identity if account and uid else None,
        systemd=[*properties, "RuntimeDirectoryPreserve=yes"],  # a real task may be using that
    )
    with open(os.devnull, "r+b") as null:
        try:
            service.start(launch, launch.argv, (null.fileno(),) * 3)
        except CannotStart as error:
            return str(error)
    unit, deadline = Unit(service.unit_of(launch.token)), time.monotonic() + _TIME_FOR_TRUE
    while not unit.number("ExecMainCode", b"i") and time.monotonic() < deadline:
        time.sleep(0.01)
    has_failed = unit.number("ExecMainStatus", b"i")  # a status, or a signal
    unit.remove()
    return "Under it, not even `true` succeeds." if has_failed else None


def _is_running() -> bool:
    return os.path.isdir("/run/systemd/system") and bool(shutil.which("systemd-run"))


def _obstacle(controller: str) -> str | None:
    """Look for the controller too: systemd accepts a limit without one, and enforces nothing."""
    if not _is_running():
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
