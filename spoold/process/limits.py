"""Resource limits, as `ulimit` shows them: reading those of a process, and setting our own."""

import os
import resource
from functools import cache, lru_cache

from spoold.model.launch import Limits

_RESOURCES: dict[str, int] = {
    name: getattr(resource, f"RLIMIT_{name}")
    for name in (
        *("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "MSGQUEUE", "NICE", "NOFILE", "NPROC"),
        *("RSS", "RTPRIO", "RTTIME", "SIGPENDING", "STACK"),
    )
}
_NAME_COLUMN = 26  # the width of a limit's description in /proc/PID/limits
# The least of each that a runner can work with. It cannot bear any limit that is not listed.
_HARMLESS = dict.fromkeys(("CORE", "MEMLOCK", "MSGQUEUE", "NICE", "RSS", "RTPRIO", "RTTIME"), 0)
_HARMLESS |= {"NOFILE": 256, "NPROC": 4096, "STACK": 1 << 20}

_passed_on: Limits = {}


def own() -> Limits:
    """Return the limits of this process."""
    return {name: resource.getrlimit(number) for name, number in _RESOURCES.items()}


def of(pid: int, uid: int) -> Limits | None:
    """Return the limits of a process, or None if it is gone, hidden or no longer that user's."""
    try:
        with open(f"/proc/{pid}/limits", "rb", buffering=0) as file:
            return _parse(file.read(4096)) if os.fstat(file.fileno()).st_uid == uid else None
    except (OSError, IndexError):
        return None


@lru_cache(16)  # each submission reads a table, and few differ
def _parse(table: bytes) -> Limits:
    rows = [row[_NAME_COLUMN:].split() for row in table.splitlines()[1:]]
    pairs = [[-1 if word == b"unlimited" else int(word) for word in row[:2]] for row in rows]
    return {name: (pairs[n][0], pairs[n][1]) for name, n in _RESOURCES.items()}


def apply(limits: Limits) -> None:
    """Set limits on this process. One that we may not raise so far is raised as far as we may."""
    for name, (soft, hard) in limits.items():
        try:
            resource.setrlimit(_RESOURCES[name], (soft, hard))
        except ValueError:
            _, most = resource.getrlimit(_RESOURCES[name])
            resource.setrlimit(_RESOURCES[name], (min(soft, most, key=_magnitude), most))


def _magnitude(limit: int) -> float:
    """Return a limit as a number that compares rightly, which -1 for "no limit" does not."""
    return float("inf") if limit < 0 else limit


def pass_on(limits: Limits) -> bool:
    """Set limits on this process for its children to inherit, and tell whether that was done.

    It is not done if they might hinder us, or if we could not raise them again for the next task.
    """
    if limits == _passed_on:
        return True
    ours = own()
    changes = {name: pair for name, pair in limits.items() if tuple(pair) != ours[name]}
    for name, (soft, hard) in changes.items():
        if _magnitude(soft) < _HARMLESS.get(name, _magnitude(-1)):
            return False
        if _magnitude(hard) < _magnitude(ours[name][1]) and not _may_raise():
            return False
    apply(changes)
    _passed_on.update(limits)
    return True


@cache
def _may_raise() -> bool:
    """Tell whether we may raise a hard limit. Try it, since root may not in many containers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_MSGQUEUE)
    if hard == resource.RLIM_INFINITY:
        return False
    try:
        resource.setrlimit(resource.RLIMIT_MSGQUEUE, (soft, hard + 1))
    except ValueError:
        return False
    resource.setrlimit(resource.RLIMIT_MSGQUEUE, (soft, hard))
    return True
