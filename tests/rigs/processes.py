"""What /proc says of the processes that a test started."""

import os
from pathlib import Path


def _read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def stat(pid):
    """The fields that follow the command's name: state, parent, group, session and so on."""
    return _read(pid, "stat").rpartition(b")")[2].decode().split()


def is_alive(pid):
    return stat(pid)[:1] not in ([], ["Z"], ["X"])


def name(pid):
    return _read(pid, "comm").decode(errors="replace").strip()


def arguments(pid):
    return _read(pid, "cmdline").split(b"\0")[:-1]


def cpu_seconds(pid):
    return sum(map(int, stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def awaits_an_answer(pid):
    """A command that has a socket and sleeps has sent its request."""
    try:
        targets = [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
    except OSError:  # it has just closed one, or ended
        return False
    return any(target.startswith("socket:") for target in targets) and stat(pid)[:1] == ["S"]


def every_pid():
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]


def of_root(root):
    """The daemon, runners, tasks and commands of one test's root."""
    variable, inside = f"SPOOLD_ROOT={root}".encode(), f"{root}/".encode()
    return [
        pid
        for pid in every_pid()
        if pid != os.getpid()
        and (
            variable in _read(pid, "environ").split(b"\0")
            or any(word.startswith(inside) for word in _read(pid, "cmdline").split(b"\0"))
        )
    ]
