"""The requests that read and remove output, and their replies."""

from dataclasses import dataclass
from typing import NamedTuple

from spoold.protocol.messages import Request


class Piece(NamedTuple):
    offset: int  # of what follows it
    data: bytes


@dataclass
class Output(Request[Piece]):
    id: int
    attempt: int
    stream: str
    offset: int


class Pruned(NamedTuple):
    removed: int


@dataclass
class Prune(Request[Pruned]):
    older_than: float | None
    queue: str | None
