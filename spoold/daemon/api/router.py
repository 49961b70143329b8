"""Which part of the daemon answers each request."""

from collections.abc import Callable, Generator
from typing import Any

from spoold.daemon.api.access import Caller
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request

# A coroutine that returns a reply, for a request that takes more than one turn of the loop.
Answering = Generator[Callable[[], object] | None, None, Reply]


class NoReply:
    """What a handler returns if it sends its own replies."""


class Router:
    """Holds a handler for each kind of request."""

    def __init__(self) -> None:
        self.kinds: dict[str, type[Request[Any]]] = {}  # by their names on the socket
        self._handlers: dict[type[Request[Any]], Callable[[Caller, Any], object]] = {}

    def add(
        self,
        kind: type[Request[Reply]],
        handler: Callable[[Caller, Any], Reply | Answering[Reply] | NoReply | Answering[NoReply]],
    ) -> None:
        """Have a handler answer these requests. mypy holds it to their type of reply."""
        self.kinds[messages.name_of(kind)] = kind
        self._handlers[kind] = handler

    def answer(self, caller: Caller, request: Request[Reply]) -> Answering[Reply]:
        answer: Any = self._handlers[type(request)](caller, request)
        reply: Reply = (yield from answer) if isinstance(answer, Generator) else answer
        return reply
