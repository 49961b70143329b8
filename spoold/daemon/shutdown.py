"""Ending a drain before systemd loses patience with a shutdown."""

import re
from collections.abc import Callable
from math import inf
from pathlib import Path

from spoold.daemon.systemd import show
from spoold.model import values
from spoold.reporting import journal, text
from spoold.system.loop import Coroutine, Loop, Steps

_POLL = 1.0
_TARGETS = ("reboot.target", "poweroff.target", "halt.target", "kexec.target", "soft-reboot.target")
# Of the time that systemd allows. The rest is for the services that stop after us.
_UNTIL_TERM, _UNTIL_KILL = 2 / 3, 5 / 6


def bound_drain(loop: Loop, drain: Callable[[float, bool], None]) -> Coroutine:
    """Give the running tasks a second deadline if a shutdown is under way, or once one begins."""
    limit = inf
    while limit == inf:
        yield loop.after(_POLL)  # most stops are over by then
        limit = yield from _time_limit(loop)
    grace = limit * _UNTIL_TERM
    journal.info(
        f"systemd allows the shutdown {text.duration(limit)}, "
        f"so running tasks get {text.duration(grace)} at most"
    )
    drain(grace, False)
    drain(limit * _UNTIL_KILL, True)


def _time_limit(loop: Loop) -> Steps[float]:
    """Return how long systemd waits for the host, or the user's manager that we run in, to stop."""
    managers = re.findall(r"/(user@\d+\.service)/", Path("/proc/self/cgroup").read_text())
    properties = "Job,JobTimeoutUSec,TimeoutStopUSec"
    units = (yield from show(loop, [*_TARGETS, *managers], properties)) or []
    limits = [unit.get("TimeoutStopUSec", unit["JobTimeoutUSec"]) for unit in units if unit["Job"]]
    return min((values.duration(limit) for limit in limits if limit != "infinity"), default=inf)
