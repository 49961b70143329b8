"""Finding the jobs that are stalled on a pipe, and the processes at its other end.

Such a job cannot go on until those processes do, and they may be waiting for its slot. So it lends
the slot to them, which is all that keeps a pipeline of fan-outs from deadlocking.
"""

import os
import select
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeVar

from spoold.fanout.outlet import is_ready
from spoold.process import procfs

J = TypeVar("J")


class PipeEnd(NamedTuple):
    pipe: str  # as /proc names it
    is_for_writing: bool


def loans(jobs: Mapping[J, Collection[int]]) -> dict[J, set[int]]:
    """Given the processes of each job, return the processes that each stalled job waits for."""
    stalled = {job: ends for job, pids in jobs.items() if (ends := _awaited_by(pids))}
    if not stalled:
        return {}
    # A job may share a full pipe and have nothing to write, or wait for it in poll().
    certain = [job for job in stalled if any("pipe" in _sleeping_in(pid) for pid in jobs[job])]
    holders = _holders()
    return {job: _beyond(stalled[job], holders) for job in certain or [*stalled][:1]}


def _beyond(ends: set[PipeEnd], holders: Mapping[PipeEnd, list[int]]) -> set[int]:
    """Return the processes that have these ends, and all that those are stalled on in turn."""
    found: set[int] = set()
    while fresh := {pid for end in ends for pid in holders.get(end, ())} - found:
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
        is_reading = not any(not is_out and (pipe, True) in own for pipe, is_out in each)
        for (pipe, is_for_writing), path in each.items():
            if (far := PipeEnd(pipe, not is_for_writing)) in own:
                continue
            if is_for_writing and _is_full(path):
                awaited.add(far)
            elif not is_for_writing and is_reading and path.endswith("/0"):
                awaited |= (
                    {far} if _sleeping_in(pid).endswith(("pipe_read", "pipe_wait")) else set()
                )
    return awaited


def _holders() -> dict[PipeEnd, list[int]]:
    """Return the processes of our session that have each end of a pipe."""
    holders = defaultdict(list)
    for pid in procfs.own_session():
        for end, _ in pipe_ends(pid):
            holders[end].append(pid)
    return holders


def pipe_ends(pid: int) -> Iterator[tuple[PipeEnd, str]]:
    """Yield each end of a pipe that a process has, and its path; the lowest descriptor last."""
    with suppress(OSError):
        for fd in sorted(map(int, os.listdir(f"/proc/{pid}/fd")), reverse=True):
            with suppress(OSError):
                name = os.readlink(path := f"/proc/{pid}/fd/{fd}")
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
