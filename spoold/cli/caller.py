"""The session that a command was run from, which is how far back a bare `wait` looks.

The kernel keeps a process in its session through any nesting of scripts, subshells and wrappers.
A terminal, an ssh command, a cron job, a service and a task each have one of their own.
"""

import os
import time

from spoold.protocol.queries import CallerSession
from spoold.system import procfs


def session_id() -> str:
    """Return a name for the caller's session. Two containers may use the same number."""
    return f"{_session()}@{os.stat('/proc/self/ns/pid').st_ino}"


def session() -> CallerSession:
    """Return the caller's session. It began with its oldest process, since its leader may end."""
    number = _session()
    processes = filter(None, map(procfs.stat, procfs.pids()))
    ticks = min((each.started for each in processes if each.session == number), default=None)
    began = time.time()
    if ticks is not None:
        # Rounded up, or what the session before this one left behind might count.
        began += (ticks + 1) / procfs.TICKS_A_SECOND - time.clock_gettime(time.CLOCK_BOOTTIME)
    sudoer = os.environ.get("SUDO_UID", "")
    uid = int(sudoer) if sudoer.isdecimal() and len(sudoer) <= 10 else os.geteuid()
    return CallerSession(session_id(), began, uid)


def _session() -> int:
    """Return the caller's session or, if that merely relays a terminal, the one that it came from.

    sudo opens a terminal for each command, and leads its session with a fork of itself. A login's
    leader has started a program of its own, and a daemon has no terminal.
    """
    own = os.getsid(0)
    leader = procfs.stat(own)
    parent = procfs.stat(leader.parent) if leader and leader.is_copy and leader.terminal else None
    return parent.session if parent else own
