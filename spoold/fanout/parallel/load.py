"""--load and --memfree: holding the next job back while the host is busy."""

import os
from contextlib import suppress
from glob import glob

from spoold.fanout.parallel.options import ParallelOptions
from spoold.fanout.pool import Pool
from spoold.text import size

_PAUSE = 0.25
_KERNEL_THREAD = 0x200000


def wait_for_host(pool: Pool, options: ParallelOptions) -> None:
    """Return when the load and the free memory are within their limits."""
    if options.min_memory > (total := _memory("MemTotal")):
        pool.outlet.tell(
            f"--memfree waits for {size(options.min_memory)}, and this host has {size(total)} "
            "in all. Lower it."
        )
    while _memory("MemAvailable") < options.min_memory or (
        options.max_load and _load() >= options.max_load
    ):
        pool.wait_for(pool.loop.after(_PAUSE))


def _memory(key: str) -> int:
    with open("/proc/meminfo") as file:
        return next(int(line.split()[1]) * 1024 for line in file if line.startswith(f"{key}:"))


def _load() -> int:
    """Count the other threads that run or wait for a disk at this instant.

    A load average lags by a minute, in which time far too many jobs would start.
    """
    count = 0
    for path in glob("/proc/[0-9]*/task/*/stat"):
        with suppress(OSError, IndexError), open(path, "rb") as file:  # it may have ended
            fields = file.read().rpartition(b")")[2].split()
            is_busy = fields[0] in (b"R", b"D") and not int(fields[6]) & _KERNEL_THREAD
            count += is_busy and not path.startswith(f"/proc/{os.getpid()}/")
    return count
