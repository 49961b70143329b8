"""The CPUs and the environment that this process was started with."""

import os


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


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
