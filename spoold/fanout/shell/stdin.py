"""Telling whether a pipe on the stdin of `spoold_go` is the command's, or that of a loop round it.

Within the function the two look alike. But the shell closes the command's own pipe as the function
returns, and keeps a loop's.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from spoold.fanout.shell.job import GoJob
from spoold.system import procfs
from spoold.system.loop import Coroutine, Loop

_FIRST_SAVED_FD = 10  # from here on, a shell keeps the descriptors that a redirection has replaced
_POLL, _PATIENCE = 0.002, 1.0


def decide_owner(loop: Loop, job: GoJob, pipe: str, verdict: Callable[[bool], None]) -> Coroutine:
    """Give the verdict True if the pipe at this path is the command's own."""
    shell = job.client
    give_up = time.monotonic() + _PATIENCE
    while True:
        has_moved_on = shell.job_key != job.key or shell.watcher.has_ended
        is_idle = procfs.state(shell.pid) == procfs.ASLEEP or time.monotonic() > give_up
        # Each is looked at twice, since a shell may be moving the pipe to another descriptor.
        is_kept = any(_keeps(pid, pipe) for pid in shell.lineage * 2)
        if not is_kept or has_moved_on or (job.is_started and is_idle):
            return verdict(not is_kept)
        yield loop.after(_POLL)


def _keeps(pid: int, pipe: str) -> bool:
    """Tell whether a shell has a pipe as its stdin, or will have it again after a redirection."""
    with suppress(OSError):
        name = os.readlink(pipe)
        saved = [fd for fd in map(int, os.listdir(f"/proc/{pid}/fd")) if fd >= _FIRST_SAVED_FD]
        for fd in (0, *saved, 0):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{fd}") == name:
                    return True
    return False
