"""Messages over a Unix stream socket: between the daemon and a client or a runner.

A frame is a version byte, two 32-bit lengths, a JSON object and a payload of raw bytes.
"""

import json
import os
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from spoold.errors import Refusal, WrongVersion, kind_of
from spoold.system import compact_json

if TYPE_CHECKING:
    from spoold.system.loop import Loop

VERSION = 1  # of the frames. A runner outlives an upgrade, so this must not change.
MAX_HEAD = 16 << 20
MAX_PAYLOAD = 64 << 20

Head = dict[str, Any]

_PREFIX = struct.Struct("!BII")


class BadMessage(Refusal):
    """A frame or a request is garbled or too large."""


def refusal_head(refusal: Refusal) -> Head:
    """Return the head of the frame that passes an error on to a client."""
    return {"error": str(refusal)[:4096], "status": refusal.status, "kind": kind_of(refusal)}


def encode(head: Head, payload: bytes = b"") -> bytes:
    text = compact_json.encode(head).encode()
    _check_lengths(len(text), len(payload))
    return _PREFIX.pack(VERSION, len(text), len(payload)) + text + payload


def take(buffer: bytearray) -> tuple[Head, bytes] | None:
    """Remove the first message from `buffer`, if all of it has arrived."""
    if buffer and buffer[0] != VERSION:
        raise BadMessage(
            f"the other side does not speak protocol {VERSION}. "
            "If spoold was upgraded, restart the daemon."
        )
    if len(buffer) < _PREFIX.size:
        return None
    _, head_length, payload_length = _PREFIX.unpack_from(buffer)
    _check_lengths(head_length, payload_length)
    middle = _PREFIX.size + head_length
    end = middle + payload_length
    if len(buffer) < end:
        return None
    try:
        head = json.loads(buffer[_PREFIX.size : middle].decode())
    except (ValueError, RecursionError):
        head = None
    if not isinstance(head, dict):
        raise BadMessage("the message is garbled.")
    payload = bytes(memoryview(buffer)[middle:end])
    del buffer[:end]
    return head, payload


def _check_lengths(head: int, payload: int) -> None:
    if head > MAX_HEAD or payload > MAX_PAYLOAD:
        raise BadMessage(
            f"the message is too large: the limit is {MAX_HEAD >> 20} MiB, "
            f"and {MAX_PAYLOAD >> 20} MiB of scripts."
        )


@contextmanager
def _short_address(path: str) -> Iterator[str]:
    """Yield a short alias of a path, since a socket's address holds only 107 bytes."""
    directory, name = os.path.split(path)
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/thread-self/fd/{fd}/{name}"
    finally:
        os.close(fd)


def listen(path: str) -> socket.socket:
    with _short_address(path) as address:
        listener = socket.create_server(address, family=socket.AF_UNIX, backlog=4096)
    listener.setblocking(False)
    return listener


def connect(path: str, *, blocking: bool = True) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(blocking)
    try:
        with _short_address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


class Channel:
    """A connection on a loop, with a buffer for each direction.

    It never blocks, and never calls back from within `send`. `closed` is called at most once, and
    not after the owner's own `close`.
    """

    def __init__(
        self,
        loop: "Loop",
        connection: socket.socket,
        received: Callable[[Head, bytes], None],
        closed: Callable[[], None],
    ) -> None:
        self.socket = connection
        self.on_large_message: Callable[[], None] | None = None  # called while one arrives
        self.on_close: list[Callable[[], object]] = [closed]  # called when the other side hangs up
        self._loop = loop
        self._received = received
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.congested = False  # the socket has not taken all that was sent
        connection.setblocking(False)
        loop.watch(connection.fileno(), self._read)

    @property
    def is_open(self) -> bool:
        return self.socket.fileno() >= 0

    @property
    def buffered(self) -> int:
        return len(self._incoming) + len(self._outgoing)

    def send(self, head: Head, payload: bytes = b"") -> None:
        if self.is_open:
            self._outgoing += encode(head, payload)
            self._write()

    def close(self) -> None:
        if self.is_open:
            self._loop.unwatch(self.socket.fileno())
            self.socket.close()
            self._incoming, self._outgoing = bytearray(), bytearray()

    def hang_up(self) -> None:
        """Close, and tell the owner as if the other side had."""
        if self.is_open:
            self.close()
            for callback in self.on_close:
                callback()

    def _write(self) -> None:
        try:
            del self._outgoing[: self.socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._outgoing.clear()  # the other side is gone, which the next read will tell
        if self.congested != bool(self._outgoing):
            self.congested = bool(self._outgoing)
            writable = self._write if self.congested else None
            self._loop.watch(self.socket.fileno(), self._read, writable)

    def _read(self) -> None:
        try:
            data = self.socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.hang_up()
            return
        self._incoming += data
        if self.on_large_message and len(self._incoming) > 1 << 16:
            self.on_large_message()
        try:
            while self._incoming and (message := take(self._incoming)):
                self._received(*message)
        except (BadMessage, WrongVersion) as error:
            self.send(refusal_head(error))
            self.hang_up()
