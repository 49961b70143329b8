"""The answer to `Timeline`: attempts, with no more than a chart needs of them."""

from typing import NamedTuple

# Together these keep the answer within one frame, whatever the characters in the names.
MAX_BARS = 20_000
MAX_NAME = 48


class Bar(NamedTuple):
    id: int
    name: str
    queue: str
    batch: int | None
    stage: int | None
    number: int  # of the attempt
    slot: int
    weight: int
    state: str
    start: float
    end: float  # the present, if it still runs


class TimelineReport(NamedTuple):
    title: str | None
    bars: list[Bar]
    slots: dict[str, int]  # by queue
    cut: bool  # there were more than MAX_BARS
