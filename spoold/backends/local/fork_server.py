"""The daemon's end of the process that forks runners."""

import os
import socket
import subprocess

from spoold.config.paths import Paths
from spoold.runner.spawn import INTERPRETER

# What systemd-run needs.
_PASSED_ON = ("PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")


class ForkServer:
    def __init__(self, paths: Paths, open_files: int) -> None:
        self._paths = paths
        self._open_files = open_files
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None

    def start(self) -> socket.socket:
        if self._process and self._socket and self._process.poll() is None:
            return self._socket
        self.close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Not our stderr: runners outlive us, and would hold open a pipe that someone waits on.
        with theirs, open(self._paths.runner_log, "ab") as log:
            self._process = subprocess.Popen(
                # The state is there for whoever reads `ps`.
                [*INTERPRETER, "fork-server", str(self._open_files), self._paths.state],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k in _PASSED_ON},
                start_new_session=True,  # out of reach of Ctrl-C
            )
        ours.settimeout(5)  # it falls behind only when hundreds of runners start at once
        self._socket = ours
        return ours

    def fork(self, name: str, handle: int, listener: int) -> None:
        work = os.fsencode(f"{self._paths.work}/{name}")
        socket.send_fds(self.start(), [work], [handle, listener])

    def close(self, wait: bool = False) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None
        if self._process and wait:
            self._process.wait()
