"""The lean process that runners are forked from: the daemon has threads, and is three times larger.

Each packet on stdin names a work directory, and carries a locked lock file and a listening socket.
All code is imported before the first fork, so an upgrade on disk cannot reach a runner.
"""

import gc
import os
import signal
import socket
import sys
import warnings  # noqa: F401  (os.execvp would import it late)
from contextlib import suppress
from typing import NoReturn

from spoold.runner.resident import Runner
from spoold.system import kernel, procfs


def serve() -> None:
    """Fork a runner for each packet, until the daemon hangs up."""
    kernel.set_name(b"spoold-forksrv")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the runners
    daemon = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # /dev/null
    procfs.boot_id()  # cached here, for all runners
    gc.freeze()  # or each runner's first collection would copy every shared page
    while True:
        work, fds, _, _ = socket.recv_fds(daemon, 8192, 2)
        if not work:
            break
        with suppress(OSError):  # the daemon finds the lock file empty, and tries again
            if not os.fork():
                daemon.close()
                _be_runner(os.fsdecode(work), *fds)
        for fd in fds:
            os.close(fd)
    # A stopping daemon waits for us, and we for the idle runners; the busy ones stay.
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    with suppress(ChildProcessError):
        os.wait()


def _be_runner(work: str, lock_fd: int, listener: int) -> NoReturn:
    try:
        kernel.set_name(b"spoold-runner")
        kernel.adopt_orphans()
        os.set_inheritable(lock_fd, False)
        os.set_inheritable(listener, False)
        Runner(lock_fd, socket.socket(fileno=listener), work).serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)
