"""Being PID 1, as in a container."""

import os
import signal

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2)


def fork_daemon() -> None:
    """Return in a child. Stay behind to reap orphans, pass signals on, and exit as the child does.

    The daemon could not reap orphans itself: it would take the statuses that its own parts await.
    """
    awaited = {signal.SIGCHLD, *_PASSED_ON}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if not (daemon := os.fork()):
        os.setsid()  # or it would get a terminal's Ctrl-C twice, which means KILL
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
            os.kill(daemon, number)
        while (ended := os.waitpid(-1, os.WNOHANG)) != (0, 0):
            pid, status = ended
            if pid == daemon:
                code = os.waitstatus_to_exitcode(status)
                os._exit(code if code >= 0 else 128 - code)
