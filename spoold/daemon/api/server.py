"""The socket: its connections, their limits, and one request at a time on each."""

import os
import resource
import socket
import traceback
from contextlib import suppress

from spoold.config import trust
from spoold.daemon.api.access import caller_of
from spoold.daemon.api.router import NoReply, Router
from spoold.errors import BadConfig, BadState, Refusal
from spoold.protocol import messages
from spoold.protocol.messages import Request
from spoold.reporting import journal
from spoold.reporting.health import Health
from spoold.store.database import Database, Unavailable
from spoold.system import channel
from spoold.system.channel import BadMessage, Channel, Head
from spoold.system.loop import Coroutine, Loop

MAX_CONNECTIONS = 1024  # for each user
MAX_BUFFERED = 256 << 20  # bytes on their way to and from each user


def listen(path: str) -> socket.socket:
    """Make the socket. It is renamed into place, so no command finds it missing or closed."""
    draft = f"{path}.new"
    with suppress(FileNotFoundError):
        os.unlink(draft)
    listener = channel.listen(draft)
    try:
        os.chmod(draft, 0o666)  # each request is judged by its caller
        os.rename(draft, path)
    except OSError:
        listener.close()
        raise
    return listener


class Connection:
    """Answers one command's requests, and holds it to its user's limit on memory.

    It answers at most one request at a time, and abandons that when the command hangs up.
    """

    def __init__(self, server: "ApiServer", accepted: socket.socket) -> None:
        self.channel = Channel(server.loop, accepted, self._receive, self._closed)
        self.channel.on_large_message = self._limit_memory
        self.caller = caller_of(self.channel)
        self._server = server
        self._coroutine: Coroutine | None = None

    def refuse(self, refusal: Refusal) -> None:
        self.channel.send(channel.refusal_head(refusal))

    def _receive(self, head: Head, payload: bytes) -> None:
        if self._coroutine:
            raise BadMessage("a request came before the last one was answered.")
        request = messages.decode_request(self._server.router.kinds, head, payload)
        self._coroutine = self._answer(request)
        self._server.loop.begin(self._coroutine)

    def _answer(self, request: Request[object]) -> Coroutine:
        try:
            reply = yield from self._server.router.answer(self.caller, request)
            if not isinstance(reply, NoReply):
                self.channel.send(*messages.encode(reply))
        except BadState as fatal:
            self.refuse(fatal)
            raise
        except Refusal as refusal:
            if isinstance(refusal, Unavailable):
                self._server.health.report("a request was refused", str(refusal), lasting=10)
            self.refuse(refusal)
        except OSError as error:
            self.refuse(Refusal(f"the daemon cannot do that now: {error.strerror}."))
        except Exception as error:  # no user's request may bring down everyone's daemon
            where = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} at {where.filename}:{where.lineno}"
            journal.error(f"a bug in answering {type(request).__name__}: {fault}")
            self.refuse(Refusal(f"the daemon has a bug: {fault}. Please report it."))
        self._coroutine = None
        if self.channel.congested:
            self._limit_memory()

    def _limit_memory(self) -> None:
        theirs = self._server.connections.get(self.caller.uid, ())
        if sum(each.channel.buffered for each in theirs) > MAX_BUFFERED:
            self.refuse(Refusal(f"you have more than {MAX_BUFFERED >> 20} MiB on its way at once."))
            self.channel.hang_up()

    def _closed(self) -> None:
        self._server.connections[self.caller.uid].discard(self)
        if self._coroutine:
            self._server.loop.abandon(self._coroutine)


class ApiServer:
    """Holds the listening socket and the open connections, up to a limit for each user."""

    def __init__(self, loop: Loop, listener: socket.socket, router: Router, health: Health) -> None:
        self.loop = loop
        self.router = router
        self.health = health
        self.connections: dict[int, set[Connection]] = {}  # by user
        self._listener = listener
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._max_connections = min(MAX_CONNECTIONS, open_files // 4)
        self._listen()

    def keep_listening(self, path: str, db: Database) -> Coroutine:
        """Make the socket again whenever `path` stops leading to it."""
        ours = _file_id(path)
        while True:
            yield self.loop.after(1)
            if ours and _file_id(path) == ours:
                continue
            try:
                db.require_same_files()  # or the path may be another daemon's by now
                trust.make_directory(os.path.dirname(path), 0o755)
                trust.require_own(os.path.dirname(path))
                listener = listen(path)
            except (OSError, Unavailable, BadConfig) as error:
                self.health.report("the socket", f"{path} cannot be made again: {error}", lasting=3)
                continue
            self.loop.unwatch(self._listener.fileno())
            self._listener.close()
            self._listener, ours = listener, _file_id(path)
            self._listen()
            journal.info(f"{path} was removed or replaced, and has been made again")

    def _listen(self) -> None:
        self.loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            accepted, _ = self._listener.accept()
        except BlockingIOError:
            return
        except OSError:  # out of descriptors
            self.loop.unwatch(self._listener.fileno())
            self.loop.call_later(0.1, self._listen)
            return
        connection = Connection(self, accepted)
        theirs = self.connections.setdefault(connection.caller.uid, set())
        theirs.add(connection)
        if len(theirs) > self._max_connections:
            limit = f"{self._max_connections:,}"
            connection.refuse(Refusal(f"you have more than {limit} connections open."))
            connection.channel.hang_up()


def _file_id(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_dev, found.st_ino
    return None
