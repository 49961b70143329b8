"""Telling a script's background jobs, which are part of its task, from the servers it started."""

import os
import signal
import stat
from contextlib import suppress

from spoold.process.tree import Process
from spoold.system import procfs


def jobs_among(left: list[Process], session: int, ignored_hangups: bool) -> list[Process]:
    """Return the background jobs among what a script has left, which lists parents first.

    A server is a process that has moved to a session of its own, or was started through `nohup`,
    or reads a pipe that a server writes, as a logger or ssh's ProxyJump does. If the script itself
    `ignored_hangups`, so does all that it started, and that is no sign of `nohup`.
    """
    servers = {process.pid for process in left if process.session != session}
    attached: set[int] = set()  # servers in the script's session, whose children are servers too
    pipes: set[str] = set()  # the pipes that servers write
    newcomers = servers
    while True:
        pipes.update(pipe for pid in newcomers for pipe in _pipes_written(pid))
        jobs, newcomers = [], set()
        for process in left:
            if (pid := process.pid) in servers or pid in attached:
                continue
            if (
                process.parent in attached
                or _is_nohup(pid, ignored_hangups)
                or _stdin(pid) in pipes
            ):
                attached.add(pid)
                newcomers.add(pid)
            else:
                jobs.append(process)
        if not newcomers:
            return jobs


def _is_nohup(pid: int, ignored_hangups: bool) -> bool:
    """Tell whether `nohup` started a process. If that handles HUP itself, only bash's `_` tells."""
    if not ignored_hangups and procfs.ignores(pid, signal.SIGHUP):
        return True
    return any(v.startswith(b"_=") and v.endswith(b"/nohup") for v in procfs.environment(pid))


def _stdin(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/fd/0")
    except OSError:
        return None


def _pipes_written(pid: int) -> list[str]:
    pipes = []
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in links:
            with suppress(OSError):  # it may be closed meanwhile
                is_written = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if is_written and (target := os.readlink(link)).startswith("pipe:"):
                    pipes.append(target)
    return pipes
