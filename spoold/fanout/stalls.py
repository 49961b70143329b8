"""Finding the jobs that are stalled on a pipe, and the processes at its other end.

Such a job cannot go on until those processes do, and they may be waiting for its slot. So it lends
the slot to them, which is all that keeps a pipeline of fan-outs from deadlocking.

A full or empty pipe does not show that a job is stalled, since all of a fan-out's jobs share it.
To lend the slot of one that is at work would break the cap, so `wchan` is asked who sleeps there.
"""

import os
import select
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeVar

from spoold.fanout.outlet import is_ready
from spoold.process import tree
from spoold.system import procfs

J = TypeVar("J")


class PipeEnd(NamedTuple):
    pipe: str  # as /proc names it
    is_for_writing: bool

    @property
    def far(self) -> "PipeEnd":
        return PipeEnd(self.pipe, not self.is_for_writing)


def find(jobs: Mapping[J, Collection[int]]) -> dict[J, set[int]]:
    """Given the processes of each job, return the stalled jobs, and whom each lends its slot to."""
    stalled = {job: ends for job, pids in jobs.items() if (ends := _awaited_by(pids))}
    asleep = [job for job in stalled if any("pipe" in _sleeping_in(pid) for pid in jobs[job])]
    # A process that waits in poll() does not show for what. If all do, one job lends its slot.
    lenders = asleep or list(stalled)[:1]
    holders = cache(_holders)
    return {job: _chain(stalled[job], holders) if job in lenders else set() for job in stalled}


def _chain(ends: set[PipeEnd], holders: Callable[[PipeEnd], list[int]]) -> set[int]:
    """Return the processes that have these ends, and all that those are stalled on in turn."""
    found: set[int] = set()
    while fresh := {pid for end in ends for pid in holders(end)} - found:
        found |= fresh
        ends = {end for pid in fresh for end in _awaited_by([pid])}
    return found


def _awaited_by(pids: Collection[int]) -> set[PipeEnd]:
    """Return the far end of each pipe that leads out of these processes and holds one up."""
    ends = {pid: dict(pipe_ends(pid)) for pid in pids}
    own = {end for each in ends.values() for end in each}
    awaited = set()
    for pid, each in ends.items():
        # One that has a pipe from its own child, as for `$(...)`, is reading that.
        has_inner_pipe = any(not end.is_for_writing and end.far in own for end in each)
        for end, path in each.items():
            if end.far in own:
                continue
            may_read = not end.is_for_writing and not has_inner_pipe and path.endswith("/0")
            is_starved = may_read and _sleeping_in(pid).endswith(("pipe_read", "pipe_wait"))
            if is_starved or (end.is_for_writing and _is_full(path)):
                awaited.add(end.far)
    return awaited


def _holders(end: PipeEnd) -> list[int]:
    """Return the processes that have an end of a pipe: those of our session, or else any others.

    An ancestor outside the session, such as cron, is left out: all that it runs would get the slot.
    """
    if found := [pid for pid in procfs.own_session() if end in dict(pipe_ends(pid, end.pipe))]:
        return found
    others = set(procfs.pids()) - {process.pid for process in tree.lineage(os.getpid())}
    return [pid for pid in others if end in dict(pipe_ends(pid, end.pipe))]


def pipe_ends(pid: int, only: str = "") -> Iterator[tuple[PipeEnd, str]]:
    """Yield each end of a pipe that a process has, and its path; the lowest descriptor last."""
    with suppress(OSError):
        for fd in sorted(map(int, os.listdir(f"/proc/{pid}/fd")), reverse=True):
            with suppress(OSError):
                path = f"/proc/{pid}/fd/{fd}"
                name = os.readlink(path)
                if only and name != only:  # a stat of another's file could hang on its mount
                    continue
                if name.startswith("pipe:") or (fd < 10 and stat.S_ISFIFO(os.stat(path).st_mode)):
                    yield PipeEnd(name, bool(os.lstat(path).st_mode & stat.S_IWUSR)), path


def _is_full(path: str) -> bool:
    try:
        fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return False
    try:
        return not is_ready(fd, select.POLLOUT)
    finally:
        os.close(fd)


def _sleeping_in(pid: int) -> str:
    """Return the name of the kernel's function in which a process sleeps."""
    return procfs.read(f"{pid}/wchan").decode()
