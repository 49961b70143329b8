"""Telling systemd how the daemon is, and asking it. Without systemd all of this does nothing."""

import os
import time

from sdnotify import SystemdNotifier

from spoold.process import helpers
from spoold.system.loop import Loop, Steps

_EXTENSION = 30  # seconds that each `extend_timeout` asks for
_ANSWER_TIME = 10.0


def show(loop: Loop, units: list[str], properties: str) -> Steps[list[dict[str, str]] | None]:
    """Ask the system's manager about units. Return [] if there is none, and None if it is busy."""
    command = ["systemctl", "show", "--all", f"--property={properties}", *units]
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    try:
        status, shown, _ = yield from helpers.run(loop, command, _ANSWER_TIME, env)
    except OSError:
        return []
    if status != 0:
        return None if status is None else []
    blocks = shown.decode().split("\n\n")
    return [dict(line.split("=", 1) for line in block.splitlines()) for block in blocks]


class Systemd:
    """Sends the service's notifications, and keeps its watchdog fed."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._notifier = SystemdNotifier()
        self.is_listening = self._notifier.socket is not None
        if self.is_listening:
            self._notifier.socket.settimeout(1)  # it would block for ever on a full socket
        self._status = ""
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        if watched and (microseconds := os.environ.get("WATCHDOG_USEC", "")).isdecimal():
            self._ping(int(microseconds) / 1e6 / 3)

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def extend_timeout(self) -> None:
        """Ask for more time for a start or a stop."""
        self._send(f"EXTEND_TIMEOUT_USEC={_EXTENSION * 10**6}")

    def status(self, line: str) -> None:
        """Set the line that `systemctl status` shows."""
        if line != self._status:
            self._status = line
            # sdnotify silently drops a whole message that is not Latin-1.
            self._send(f"STATUS={line.encode('unicode_escape').decode()}")

    def _ping(self, interval: float) -> None:
        """Feed the watchdog from the loop, so that a loop that hangs gets the daemon restarted."""
        self._send("WATCHDOG=1")
        self._loop.call_later(interval, lambda: self._ping(interval))

    def _send(self, message: str) -> None:
        if self.is_listening:
            self._notifier.notify(message)
