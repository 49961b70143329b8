"""Keeping the backlog until the host has booted, so that it finds the network and the databases."""

import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from spoold.process import helpers
from spoold.reporting import journal, text
from spoold.scheduler.queues import Queues
from spoold.system.loop import Coroutine, Loop

_LONGEST_WAIT = 300.0
_POLL = 0.5
_ANSWER_TIME = 10.0
# spoold-drain.service is ordered after the target, and after the network is online.
_UNITS = ("basic.target", "multi-user.target", "spoold-drain.service")


class _Unit(NamedTuple):
    has_job: bool = False
    started_at: float = 0.0  # on the monotonic clock; 0 if it has never started


def hold_backlog(loop: Loop, queues: Queues, wake: Callable[[], None]) -> Coroutine:
    """Set `queues.booting` for as long as systemd is still starting the host's services.

    Begin this before systemd is told that the daemon is ready: the boot cannot end until then.
    """
    basic, services, _ = _units()
    # The first boot is timed from its start, so that one which hangs delays no later daemon.
    began = time.monotonic() if services.started_at else basic.started_at or time.monotonic()
    if not services.has_job:
        return
    queues.booting = True
    journal.info("queued tasks wait until the host has booted")
    while time.monotonic() < began + _LONGEST_WAIT:
        yield loop.after(_POLL)
        if not any(unit.has_job for unit in _units()):
            journal.info("the host has booted")
            break
    else:
        journal.warning(
            f"the host has not booted in {text.duration(_LONGEST_WAIT)}, so queued tasks start now."
            " To see what it waits for, run: systemctl list-jobs"
        )
    queues.booting = False
    wake()


def _units() -> list[_Unit]:
    """Ask the system's manager about `_UNITS`. Where there is none, they have no jobs."""
    command = ["systemctl", "show", "--all", "--property=Job,ActiveEnterTimestampMonotonic"]
    ask = partial(
        subprocess.run,
        [*command, *_UNITS],
        env={"PATH": os.environ.get("PATH", os.defpath)},
        capture_output=True,
        text=True,
        timeout=_ANSWER_TIME,
        check=True,
    )
    try:
        shown = helpers.apart(ask).stdout
    except subprocess.TimeoutExpired:  # a manager that is so busy is still booting
        return [_Unit(has_job=True)] * len(_UNITS)
    except (OSError, subprocess.CalledProcessError):
        return [_Unit()] * len(_UNITS)
    units = (dict(line.split("=") for line in block.split()) for block in shown.split("\n\n"))
    return [
        _Unit(bool(unit["Job"]), int(unit["ActiveEnterTimestampMonotonic"]) / 1e6) for unit in units
    ]
