"""Finding and signalling the processes of a task. A bare pid is never trusted: pids are reused."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

_NANOSECONDS_A_TICK = 10**9 // os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int  # in ticks since boot


class Origin(NamedTuple):
    """Where a tree began. Its leader started between the ticks `earliest` and `latest`."""

    boot: str
    earliest: int
    latest: int = 0
    session: int = 0


def ticks() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _NANOSECONDS_A_TICK


@cache
def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id").decode().strip()


def descendants(pid: int) -> list[Process]:
    return _below({pid}, _processes())


def children(pid: int) -> list[Process]:
    """Of its first thread. A scan takes long on a busy host, and most kernels keep a list."""
    if not os.path.exists("/proc/thread-self/children"):
        return [process for process in _processes() if process.parent == pid]
    listing = partial(_read, f"/proc/{pid}/task/{pid}/children")
    while True:
        listed = listing()
        found = [process for process in map(_process, map(int, listed.split())) if process]
        if listing() == listed:  # else one may have died meanwhile, and left a subreaper its own
            return found


def environment(pid: int) -> set[bytes]:
    """Each NAME=VALUE that it was started with."""
    return {*_read(f"/proc/{pid}/environ").split(b"\0")}


def lineage(pid: int) -> Iterator[Process]:
    """The process, its parent, and so on."""
    while process := _process(pid):
        yield process
        pid = process.parent


def strays(origin: Origin, variable: str) -> list[Process]:
    """What is left of a tree whose runner died. `variable` is its own NAME=VALUE."""
    if origin.boot != boot_id():
        return []
    younger = [process for process in _processes() if process.started >= origin.earliest]
    mark = variable.encode()
    found = {p for p in younger if mark in environment(p.pid)}
    session = {process for process in younger if process.session == origin.session != 0}
    leader_lives = any(p.pid == origin.session and p.started <= origin.latest for p in session)
    if leader_lives or session & found:  # else the number may be another session's by now
        found |= session
    return list(found.union(_below({process.pid for process in found}, younger)))


def send(processes: Iterable[Process], number: int) -> None:
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            handle = os.pidfd_open(process.pid)
            try:
                if (now := _process(process.pid)) and now.started == process.started:
                    signal.pidfd_send_signal(handle, number)
            finally:
                os.close(handle)


def _below(roots: set[int], processes: list[Process]) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    found = [child for root in roots for child in children.pop(root, [])]
    for process in found:  # grows as it is walked
        found.extend(children.pop(process.pid, []))
    return found


def _processes() -> list[Process]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in map(_process, pids) if process]


def _process(pid: int) -> Process | None:
    """None if it is gone, or only waits to be reaped."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    # A process whose first thread has ended shows as a zombie while its other threads run.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(pid, parent=int(fields[1]), session=int(fields[3]), started=int(fields[19]))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
