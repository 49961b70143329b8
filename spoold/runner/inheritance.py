"""Keeping from tasks whatever the daemon has changed in itself, or was given by its own parent."""

import os
import resource
import signal

from spoold.system import kernel


def shed(open_files: int) -> None:
    """Undo such things as the ignored HUP of nohup. `open_files` is the daemon's first limit."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if number not in kernel.IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
    os.umask(0o022)
    os.chdir("/")
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, hard))
