"""The daemon's end of the process that forks runners."""

import os
import select
import signal
import socket

from spoold.config.paths import Paths
from spoold.process.spawn import INTERPRETER
from spoold.system import kernel
from spoold.system.kernel import vector

_PASSED_ON = (b"PATH", b"XDG_RUNTIME_DIR", b"DBUS_SESSION_BUS_ADDRESS")  # for systemd-run


class ForkServer:
    """Starts the fork server, again if it has died, and passes it the requests for runners.

    It holds at most one such process, and the socket to it. `LocalBackend` calls it.
    """

    def __init__(self, paths: Paths, open_files: int) -> None:
        self._paths = paths
        self._open_files = open_files
        self._pid = 0  # our child, so the number is its own until we reap it
        self._socket: socket.socket | None = None

    def start(self) -> socket.socket:
        """Start it unless it runs, and return the socket to it."""
        if self._pid and os.waitpid(self._pid, os.WNOHANG)[0]:
            self._pid = 0
            self.close()
        if self._socket:
            return self._socket
        # The state directory is there for whoever reads `ps`.
        command = [*INTERPRETER, "fork-server", str(self._open_files), self._paths.state]
        argv = [*map(os.fsencode, command)]
        env = [b"%b=%b" % (name, os.environb[name]) for name in _PASSED_ON if name in os.environb]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Not our stderr: runners outlive us, and would hold open a pipe that someone waits on.
        with theirs, open(self._paths.runner_log, "ab") as log, open(os.devnull, "r+b") as null:
            streams = {0: theirs.fileno(), 1: null.fileno(), 2: log.fileno()}
            self._pid = kernel.spawn(argv[0], vector(argv), vector(env), streams, new_session=True)
        ours.settimeout(5)  # it falls behind only when hundreds of runners start at once
        self._socket = ours
        return ours

    def fork(self, name: str, lock_fd: int, listener: int) -> None:
        """Have a runner forked that takes over this lock file and this listening socket."""
        connection = self.start()
        self.wake()
        socket.send_fds(
            connection, [os.fsencode(f"{self._paths.work}/{name}")], [lock_fd, listener]
        )

    def wake(self) -> None:
        """Let it go on, in case someone has stopped it."""
        if self._pid:
            os.kill(self._pid, signal.SIGCONT)

    def close(self, wait: bool = False) -> None:
        """Have it exit. It first waits for the idle runners, but for half a second at most."""
        if self._socket:
            self._socket.close()
            self._socket = None
        if self._pid and wait:
            self.wake()
            with open(kernel.pidfd_open(self._pid), "rb") as pidfd:
                poll = select.poll()
                poll.register(pidfd)
                poll.poll(2000)
