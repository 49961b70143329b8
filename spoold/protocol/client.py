"""Talking to the daemon, a request at a time."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from spoold import channel
from spoold.channel import Head
from spoold.config.paths import SYSTEM, Paths
from spoold.errors import NoDaemon, NotAllowed, TimedOut, by_status
from spoold.model.launch import TOKEN_VARIABLE
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request

PATIENCE = 20.0  # for a daemon that was there to come back
RETRY_INTERVAL = 0.05
_PATIENCE_AT_FIRST = 3.0


class _Gone(Exception):
    """Not a ConnectionError, which a callback may raise about a pipe of its own."""


class Client:
    def __init__(self, paths: Paths, deadline: float | None = None) -> None:
        self.paths = paths
        self.deadline = deadline  # on the monotonic clock
        self.descriptors: list[int] = []  # any that came with an answer
        self._socket: socket.socket | None = None
        self._buffer = bytearray()
        self._met = False

    def connect(self, patience: float | None = None) -> socket.socket:
        if patience is None:
            patience = self._patience()
        give_up = time.monotonic() + patience
        while not self._socket:
            try:
                self._socket = channel.connect(self.paths.socket)
            except PermissionError:
                raise NotAllowed(f"{self.paths.socket} is closed to you. Use sudo.") from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError):
                if time.monotonic() >= give_up:
                    raise no_daemon(self.paths) from None
                time.sleep(min(RETRY_INTERVAL, self._time_left() or RETRY_INTERVAL))
        self._met = True
        return self._socket

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._buffer = None, bytearray()

    def detach(self) -> socket.socket:
        connection = self.connect()
        self._socket = None
        return connection

    def ask(self, request: Request[Reply]) -> Reply:
        """Make a request that must not be made twice."""
        try:
            return self._exchange(request, None)
        except _Gone:
            raise NoDaemon(
                "the daemon went away before it answered. See with `spoold list` what it did."
            ) from None

    def insist(
        self, request: Request[Reply], progress: Callable[[Head], None] | None = None
    ) -> Reply:
        """Make a request that can be made again, and so outlives a restart of the daemon."""
        while True:
            try:
                return self._exchange(request, progress)
            except _Gone:
                time.sleep(RETRY_INTERVAL)

    def _patience(self) -> float:
        if self._met or TOKEN_VARIABLE in os.environ:
            return PATIENCE
        # A stop removes the socket. One that is left means a restart or a crash.
        return _PATIENCE_AT_FIRST if os.path.exists(self.paths.socket) else 0

    def _time_left(self) -> float | None:
        if self.deadline is None:
            return None
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimedOut("the time is up.")
        return left

    def _exchange(self, request: Request[Reply], progress: Callable[[Head], None] | None) -> Reply:
        frame = channel.encode(*messages.encode(request))
        connection = self.connect()
        try:
            with suppress(ConnectionError):  # the daemon may have said why it hung up
                connection.settimeout(None)
                connection.sendall(frame, socket.MSG_NOSIGNAL)
            while "progress" in (answer := self._receive(connection))[0]:
                if progress:
                    progress(answer[0]["progress"])
        except (_Gone, TimedOut):
            self.close()
            raise
        raise_if_refused(answer[0])
        return messages.decode(request.reply_type(), *answer)

    def _receive(self, connection: socket.socket) -> tuple[Head, bytes]:
        while not (message := channel.take(self._buffer)):
            connection.settimeout(self._time_left())
            try:
                data, descriptors, _, _ = socket.recv_fds(connection, 1 << 18, 1)
            except TimeoutError:
                continue
            except ConnectionError:
                raise _Gone from None
            if not data:
                raise _Gone
            for fd in descriptors:
                os.set_inheritable(fd, False)
            self.descriptors += descriptors
            self._buffer += data
        return message


def raise_if_refused(answer: Head) -> None:
    if "error" in answer:
        raise by_status(answer["status"])(answer["error"])


def no_daemon(paths: Paths) -> NoDaemon:
    if paths == SYSTEM:
        start = "sudo systemctl start spoold"
    elif root := paths.environment.get("SPOOLD_ROOT"):
        start = f"spoold serve --root {root}"
    else:
        start = "systemctl --user start spoold"
    return NoDaemon(f"no daemon answers at {paths.socket}. Start it: {start}")
