"""The values about tasks' output that the config and the protocol need as well."""

from typing import NamedTuple

MIN_LIMIT = 1024  # the least that a stream may be limited to: a head, a mark and a tail must fit


class Cursor(NamedTuple):
    """How far a reader has come in each stream of an attempt, and in their index."""

    stdout: int = 0
    stderr: int = 0
    record: int = 0
    time: float = 0.0  # of the last record that it has passed
