"""Reading what /proc says of one process, or of the host. A process may be gone at any moment."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

ASLEEP, STOPPED, ZOMBIE = "S", "T", "Z"
TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")

_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags
_COLUMNS = (4, 6, 7, 9, 20, 22, 33, 52)  # of the numbers in a Stat, as proc(5) counts them


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that spoold uses."""

    state: str  # the letter that `ps` shows
    parent: int
    session: int
    terminal: int  # the device that controls its session, or 0
    flags: int
    threads: int
    started: int  # in ticks since boot
    ignored_signals: int  # a bit for each
    wait_status: int  # of a zombie

    @property
    def is_copy(self) -> bool:
        """Tell whether it still runs its parent's program, as a subshell does."""
        return bool(self.flags & _FORKED_WITHOUT_EXEC)


def stat(pid: int | str) -> Stat | None:
    """Return the status of a process or of "PID/task/THREAD", unless it is gone or hidden."""
    fields = read(f"{pid}/stat").rpartition(b")")[2].split()  # from column 3, after the name
    if not fields:
        return None
    return Stat(fields[0].decode().upper(), *(int(fields[column - 3]) for column in _COLUMNS))


def state(pid: int) -> str:
    """Return the letter that `ps` shows for a process, or "" if that cannot be learnt."""
    with suppress(OSError):
        if found := stat(pid):
            return found.state
    return ""


def ignores(pid: int, number: int) -> bool:
    """Tell whether a process ignores a signal, or did when it ended."""
    found = stat(pid)
    return bool(found and found.ignored_signals & (1 << (number - 1)))


def environment(pid: int) -> set[bytes]:
    """Return each NAME=VALUE that a process was started with."""
    return {*read(f"{pid}/environ").split(b"\0")}


def arguments(pid: int) -> list[bytes]:
    return read(f"{pid}/cmdline").removesuffix(b"\0").split(b"\0")


def name(pid: int) -> str:
    return read(f"{pid}/comm").decode(errors="replace").strip()


def pids() -> Iterator[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def own_session() -> Iterator[int]:
    """Yield the pid of each process in our session."""
    session = os.getsid(0)
    for pid in pids():
        with suppress(OSError):
            if os.getsid(pid) == session:
                yield pid


def ticks() -> int:
    """Return the present on the clock that gives the start of a process."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) * TICKS_A_SECOND // 10**9


@cache
def boot_id() -> str:
    return read("sys/kernel/random/boot_id").decode().strip()


def memory(key: str) -> int:
    """Return a figure of /proc/meminfo, such as MemAvailable, in bytes."""
    return int(read("meminfo").partition(f"{key}:".encode())[2].split(None, 1)[0]) * 1024


def read(path: str) -> bytes:
    """Return the content of a file under /proc, or nothing if it is gone or closed to us."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
