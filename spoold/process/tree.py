"""Finding and signalling the processes of a task. A bare pid is never trusted: pids are reused."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from spoold.system import kernel, procfs


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int  # in ticks since boot; 0 if /proc hides the process from us


class Origin(NamedTuple):
    """Where a tree began. Its leader started between the ticks `earliest` and `latest`."""

    boot: str
    earliest: int
    latest: int = 0
    session: int = 0


def find(pid: int, parent: int = 0) -> Process | None:
    """Return a process, or None if it is gone or only waits to be reaped.

    Under `hidepid`, /proc hides even a user's own ssh-agent. It is found all the same by a caller
    who knows its `parent`.
    """
    if found := procfs.stat(pid):
        # A process whose first thread has ended shows as a zombie while its other threads run.
        if found.state in "ZX" and found.threads <= 1:
            return None
        return Process(pid, found.parent, found.session, found.started)
    try:
        return Process(pid, parent, os.getsid(pid), 0) if parent else None
    except OSError:
        return None


def children(pid: int) -> list[Process]:
    if not _kernel_lists_children():
        return [process for process in _processes() if process.parent == pid]
    listed = _listed_children(pid)
    while True:
        found = [process for child in listed if (process := find(child, pid))]
        if len(found) == len(listed):
            return found
        # One has died meanwhile, and may have left its own children to a subreaper.
        before, listed = listed, _listed_children(pid)
        if listed == before:
            return found


def has_living_children() -> bool:
    """Tell whether this process has a child that has not ended, without the cost of /proc."""
    try:
        os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)  # which passes over zombies
    except ChildProcessError:
        return False
    return True


def descendants(pid: int) -> list[Process]:
    """Return all that is below a process, parents first. The cost follows the size of the tree."""
    return _below([pid], children if _kernel_lists_children() else _among(_processes()))


def lineage(pid: int) -> Iterator[Process]:
    """Yield the process, its parent, and so on."""
    while process := find(pid):
        yield process
        pid = process.parent


def parent_of(origin: Origin) -> Process | None:
    """Return the process that started a tree, if the tree's leader is still its child."""
    leader = procfs.stat(origin.session) if origin.boot == procfs.boot_id() else None
    if leader and origin.earliest <= leader.started <= origin.latest:
        return find(leader.parent)
    return None


def label(processes: list[Process]) -> str:
    """Name the first of some processes for a person. Arguments may be secret, and are left out."""
    pid = processes[0].pid
    name = procfs.name(pid) or "hidden"
    others = f" and {len(processes) - 1} more" if len(processes) > 1 else ""
    return f"process {pid} ({name}){others}"


def strays(origin: Origin, variable: str) -> list[Process]:
    """Return what is left of a tree whose runner died. `variable` is its own NAME=VALUE."""
    if origin.boot != procfs.boot_id():
        return []
    younger = [process for process in _processes() if process.started >= origin.earliest]
    mark = variable.encode()
    found = {p for p in younger if mark in procfs.environment(p.pid)}
    session = {p for p in younger if origin.session and p.session == origin.session}
    leader_lives = any(p.pid == origin.session and p.started <= origin.latest for p in session)
    if leader_lives or session & found:  # else the number may be another session's by now
        found |= session
    return list(found.union(_below([process.pid for process in found], _among(younger))))


def send(processes: Iterable[Process], *numbers: int) -> None:
    """Send signals to each process that is still the one that was found."""
    for process in processes:
        with suppress(ProcessLookupError, PermissionError):
            pidfd = kernel.pidfd_open(process.pid)
            try:
                if (now := find(process.pid, process.parent)) and now.started == process.started:
                    for number in numbers:
                        kernel.pidfd_send_signal(pidfd, number)
            finally:
                os.close(pidfd)


@cache
def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _listed_children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(n) for each in threads for n in procfs.read(f"{pid}/task/{each}/children").split()]


def _below(roots: list[int], children_of: Callable[[int], list[Process]]) -> list[Process]:
    found = [child for root in roots for child in children_of(root)]
    for process in found:  # it grows as it is walked
        found.extend(children_of(process.pid))
    return found


def _among(processes: list[Process]) -> Callable[[int], list[Process]]:
    by_parent: dict[int, list[Process]] = {}
    for process in processes:
        by_parent.setdefault(process.parent, []).append(process)
    return lambda pid: by_parent.pop(pid, [])


def _processes() -> list[Process]:
    return [process for process in map(find, procfs.pids()) if process]
