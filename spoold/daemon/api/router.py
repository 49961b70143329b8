"""Which part of the daemon answers each request."""

from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar, cast

from spoold.daemon.api.access import Caller
from spoold.protocol import messages
from spoold.protocol.messages import Reply, Request
from spoold.system.loop import Steps

R = TypeVar("R", bound=Request[Any])
Asked = TypeVar("Asked", covariant=True)
Replied = TypeVar("Replied", covariant=True)


class NoReply:
    """What a handler returns if it sends its own replies."""


class _Kind(Protocol[Asked, Replied]):
    """A class of requests, described so that mypy infers both it and its type of reply."""

    def __call__(self, *fields: Any, **named: Any) -> Asked: ...
    def reply_type(self) -> type[Replied]: ...


class Router:
    """Holds a handler for each kind of request."""

    def __init__(self) -> None:
        self.kinds: dict[str, type[Request[Any]]] = {}  # by their names on the socket
        self._handlers: dict[type[Request[Any]], Callable[[Caller, Any], object]] = {}

    def add(
        self,
        kind: _Kind[R, Reply],
        handler: Callable[[Caller, R], Reply | Steps[Reply] | NoReply | Steps[NoReply]],
    ) -> None:
        """Have a handler answer these requests. mypy holds it to their type, and their reply's."""
        request = cast(type[R], kind)
        self.kinds[messages.name_of(request)] = request
        self._handlers[request] = handler

    def answer(self, caller: Caller, request: Request[Reply]) -> Steps[Reply]:
        answer: Any = self._handlers[type(request)](caller, request)
        reply: Reply = (yield from answer) if isinstance(answer, Generator) else answer
        return reply
