"""--load and --memfree: holding the next job back while the host is busy."""

import os
from glob import glob

from spoold.fanout.pool import Pool
from spoold.gnu.parallel.options import ParallelOptions
from spoold.reporting.text import size
from spoold.system import procfs

_PAUSE = 0.25
_KERNEL_THREAD = 0x200000


def wait_for_host(pool: Pool, options: ParallelOptions) -> None:
    """Return when the load and the free memory are within their limits."""
    if options.min_memory > (total := procfs.memory("MemTotal")):
        pool.outlet.tell(
            f"--memfree waits for {size(options.min_memory)}, and this host has {size(total)} "
            "in all. Lower it."
        )
    while procfs.memory("MemAvailable") < options.min_memory or (
        options.max_load and _load() >= options.max_load
    ):
        pool.wait_for(pool.loop.after(_PAUSE))


def _load() -> int:
    """Count the other threads that run or wait for a disk at this instant.

    A load average lags by a minute, in which time far too many jobs would start.
    """
    threads = glob("[0-9]*/task/*", root_dir="/proc")
    others = [procfs.stat(each) for each in threads if not each.startswith(f"{os.getpid()}/")]
    return sum(t.state in "RD" and not t.flags & _KERNEL_THREAD for t in others if t)
