"""Which part of the daemon answers each request."""

from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar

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


_Handler = Callable[[Any, Caller, R], Reply | Steps[Reply] | NoReply | Steps[NoReply]]


def answers(kind: _Kind[R, Reply]) -> Callable[[_Handler[R, Reply]], Callable[..., Any]]:
    """Mark a method as the handler of these requests. mypy holds it to their type of reply.

    A handler that must wait, or has much to do, is a coroutine.
    """

    def mark(method: Any) -> Any:
        method.answers = kind
        return method

    return mark


class Router:
    """Passes each request to its handler, which is a marked method of one of the parts."""

    def __init__(self, *parts: object) -> None:
        self._handlers = {
            method.answers: getattr(part, name)
            for part in parts
            for name, method in vars(type(part)).items()
            if hasattr(method, "answers")
        }
        self.kinds = {messages.name_of(kind): kind for kind in self._handlers}

    def answer(self, caller: Caller, request: Request[Reply]) -> Steps[Reply]:
        answer = self._handlers[type(request)](caller, request)
        reply: Reply = (yield from answer) if isinstance(answer, Generator) else answer
        return reply
