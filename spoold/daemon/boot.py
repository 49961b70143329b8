"""Keeping the backlog until the host has booted, so that it finds the network and the databases."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from spoold.daemon.systemd import show
from spoold.reporting import journal, text
from spoold.scheduler.queues import Queues
from spoold.system.loop import Coroutine, Loop, Steps

_LONGEST_WAIT = 300.0
_POLL = 0.5
# spoold-drain.service is ordered after the target, and after the network is online.
_UNITS = ["basic.target", "multi-user.target", "spoold-drain.service"]


class _Unit(NamedTuple):
    has_job: bool = False
    started_at: float = 0.0  # on the monotonic clock; 0 if it has never started


def hold_backlog(loop: Loop, queues: Queues, wake: Callable[[], None]) -> Coroutine:
    """Set `queues.booting` for as long as systemd is still starting the host's services.

    Begin this before systemd is told that the daemon is ready: the boot cannot end until then.
    """
    with closing(Loop()) as own_loop:  # no task may start before this first answer
        basic, services, _ = own_loop.run(_units(own_loop))
    # The first boot is timed from its start, so that one which hangs delays no later daemon.
    is_first_boot = basic.started_at and not services.started_at
    began = basic.started_at if is_first_boot else time.monotonic()
    if not services.has_job:
        return
    queues.booting = True
    journal.info("queued tasks wait until the host has booted")
    while time.monotonic() < began + _LONGEST_WAIT:
        yield loop.after(_POLL)
        units = yield from _units(loop)
        if not any(unit.has_job for unit in units):
            journal.info("the host has booted")
            break
    else:
        journal.warning(
            f"the host has not booted in {text.duration(_LONGEST_WAIT)}, so queued tasks start now."
            " To see what it waits for, run: systemctl list-jobs"
        )
    queues.booting = False
    wake()


def _units(loop: Loop) -> Steps[list[_Unit]]:
    """Ask the system's manager about `_UNITS`. Where there is none, they have no jobs."""
    units = yield from show(loop, _UNITS, "Job,ActiveEnterTimestampMonotonic")
    if not units:  # a manager that is too busy to answer in time is still booting
        return [_Unit(has_job=units is None)] * len(_UNITS)
    return [
        _Unit(bool(unit["Job"]), int(unit["ActiveEnterTimestampMonotonic"]) / 1e6) for unit in units
    ]
