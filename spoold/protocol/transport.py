"""A connection to the daemon, which carries one request at a time and reconnects by itself."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spoold import __version__, errors
from spoold.config.paths import SYSTEM, Paths
from spoold.errors import NoAnswer, NoDaemon, NotAllowed, Refusal, TimedOut, WrongVersion
from spoold.model.variables import TOKEN_VARIABLE
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request, WaitProgress
from spoold.system import channel
from spoold.system.channel import Head

PATIENCE = 20.0  # how long a daemon that was there is given to come back
RETRY_INTERVAL = 0.05
_PATIENCE_AT_FIRST = 3.0
_LEAST_TIMEOUT = 0.25  # so that a timeout of 0 asks once

# How spoold 0.1, whose messages have no revision, answers any of ours.
_UNKNOWN_TO_FIRST_RELEASE = "the request is unknown. If spoold was upgraded, restart the daemon."

OnProgress = Callable[[WaitProgress], None]


class _NotDelivered(Exception):
    """The connection ended before the daemon had read the whole request."""


class Transport:
    """Sends requests, and blocks until their replies have come.

    It holds one connection, with at most one request unanswered. Any failure closes that, so no
    reply is ever taken for another request's. `Remote` and `SlotClient` call it, from one thread.
    """

    def __init__(self, paths: Paths, deadline: float | None = None) -> None:
        self.paths = paths
        self.deadline = deadline  # on the monotonic clock
        self._socket: socket.socket | None = None
        self._buffer = bytearray()
        self._has_connected = False
        self._sent_ahead: bytes | None = None  # the frame whose reply is yet to be read

    def connect(self, patience: float | None = None) -> socket.socket:
        """Return the connection, and wait `patience` seconds for a daemon if there is none."""
        if self._socket:
            return self._socket
        give_up = time.monotonic() + (self._patience() if patience is None else patience)
        while not self._socket:
            try:
                self._socket = channel.connect(self.paths.socket)
            except PermissionError:
                raise NotAllowed(f"{self.paths.socket} is closed to you. Use sudo.") from None
            except (FileNotFoundError, NotADirectoryError, ConnectionError):
                if time.monotonic() >= give_up:
                    self._has_connected = False
                    raise no_daemon(self.paths) from None
                time.sleep(min(RETRY_INTERVAL, self._time_left() or RETRY_INTERVAL))
        self._has_connected = True
        return self._socket

    @contextmanager
    def within(self, seconds: float | None) -> Iterator[None]:
        """Have the requests in a block raise TimedOut once it has taken so long. None: never."""
        if seconds is not None:
            self.deadline = time.monotonic() + max(seconds, _LEAST_TIMEOUT)
        try:
            yield
        finally:
            self.deadline = None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._buffer, self._sent_ahead = None, bytearray(), None

    def detach(self) -> socket.socket:
        """Hand the connection over to the caller."""
        connection = self.connect()
        self._socket = None
        return connection

    def ask(self, request: Request[Reply], progress: OnProgress | None = None) -> Reply:
        """Make a request at most once. Raise NoAnswer if it is unknown what became of it."""
        frame = channel.encode(*messages.encode(request))
        while True:
            try:
                head, payload = self._exchange(frame, progress)
                break
            except _NotDelivered:
                time.sleep(RETRY_INTERVAL)
        raise_if_refused(head)
        return messages.decode(request.reply_type(), head, payload)

    def insist(self, request: Request[Reply], progress: OnProgress | None = None) -> Reply:
        """Make a request that does no harm if made twice, and so outlives a restart."""
        while True:
            try:
                return self.ask(request, progress)
            except NoAnswer:
                time.sleep(RETRY_INTERVAL)

    def send_ahead(self, request: Request[Reply]) -> None:
        """Let the daemon begin on the request that `insist` will be given next."""
        frame = channel.encode(*messages.encode(request))
        if self._socket and not self._sent_ahead and self._send(self._socket, frame):
            self._sent_ahead = frame
        else:
            self.close()

    def _patience(self) -> float:
        if self._has_connected or TOKEN_VARIABLE in os.environ:
            return PATIENCE
        # A stop removes the socket. One that is left means a restart or a crash.
        return _PATIENCE_AT_FIRST if os.path.exists(self.paths.socket) else 0

    def _time_left(self) -> float | None:
        if self.deadline is None:
            return None
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimedOut("the time is up.")
        return left

    def _exchange(self, frame: bytes, progress: OnProgress | None) -> tuple[Head, bytes]:
        if self._sent_ahead not in (None, frame):
            self.close()
        connection = self.connect()
        try:
            is_sent = bool(self._sent_ahead) or self._send(connection, frame)
            self._sent_ahead = None
            head, payload = self._receive(connection, is_sent)
            while "progress" in head:
                if progress:
                    progress(messages.decode(WaitProgress, head["progress"]))
                head, payload = self._receive(connection, is_sent)
        except BaseException:  # or the next request would be given this one's reply
            self.close()
            raise
        return head, payload

    def _send(self, connection: socket.socket, frame: bytes) -> bool:
        connection.settimeout(None)
        try:
            connection.sendall(frame, socket.MSG_NOSIGNAL)
        except ConnectionError:  # the daemon may have said why it hung up
            return False
        return True

    def _receive(self, connection: socket.socket, is_sent: bool) -> tuple[Head, bytes]:
        while not (message := channel.take(self._buffer)):
            if (left := self._time_left()) is not None:
                connection.settimeout(left)
            try:
                data, descriptors, _, _ = socket.recv_fds(connection, 1 << 16, 1)
            except TimeoutError:
                continue
            except ConnectionResetError:  # this is how the kernel says that bytes were left unread
                raise _NotDelivered from None
            if not data and not is_sent:
                raise _NotDelivered
            if not data:
                raise NoAnswer(
                    "the daemon went away before it answered. See with `spoold list` what it did."
                )
            for fd in descriptors:  # a borrower's lock file, which stays open until it exits
                os.set_inheritable(fd, False)
            self._buffer += data
        return message


def raise_if_refused(reply: Head) -> None:
    if "error" not in reply:
        return
    if reply["error"] == _UNKNOWN_TO_FIRST_RELEASE:
        raise WrongVersion(messages.mismatch(daemon="0.1.0", client=__version__, is_older=True))
    by_status = next((k for k in errors.KINDS.values() if k.status == reply["status"]), Refusal)
    raise errors.KINDS.get(reply.get("kind", ""), by_status)(reply["error"])


def no_daemon(paths: Paths) -> NoDaemon:
    """Return the error that says where no daemon answers, and how to start it."""
    if paths == SYSTEM:
        start = "sudo systemctl start spoold"
    elif root := paths.environment.get("SPOOLD_ROOT"):
        start = f"spoold serve --root {root}"
    else:
        start = "systemctl --user start spoold"
    return NoDaemon(f"no daemon answers at {paths.socket}. Start it: {start}")
