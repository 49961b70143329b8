"""The host, the CPUs and the environment that this process was started with."""

import os
import zlib
from contextlib import suppress
from functools import cache


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


@cache
def host_fraction() -> float:
    """Return a number from 0 up to 1 that is this host's own. Clones may share a machine id."""
    identity = os.fsencode(os.uname().nodename)
    with suppress(OSError), open("/etc/machine-id", "rb") as file:
        identity += file.read()
    return zlib.crc32(identity) / 2**32


def original_text() -> dict[str, str]:
    """Return the environment as it was given, for a task that is to have the same."""
    return {os.fsdecode(name): os.fsdecode(value) for name, value in original().items()}


def original() -> dict[bytes, bytes]:
    """Return the environment as it was given.

    Under cron's C locale Python adds LC_CTYPE to os.environ, which would change what `sort` does.
    """
    with open("/proc/self/environ", "rb") as file:
        settings = [setting.partition(b"=") for setting in file.read().split(b"\0")]
    return {name: value for name, equals, value in settings if name and equals}
