"""Reading an attempt's stdout and stderr together, in the order that they were written."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from spoold.model.output import Cursor
from spoold.output.stream import INDEX, RECORD, STREAMS, Segment, read_segment, segments
from spoold.reporting.text import size

_BLOCK = 256 << 10
_RECORDS_AT_ONCE = 1024


class Span(NamedTuple):
    """Bytes that were written to one stream at one time, or the mark of a gap."""

    stream: int  # 0 for stdout and 1 for stderr
    time: float
    data: bytes
    is_gap: bool
    after: Cursor


def read(directory: str, cursor: Cursor, *, is_growing: bool, timed: bool) -> Iterator[Span]:
    """Yield what is there from `cursor` on. Unless `timed`, the spans' times mean nothing."""
    # A record is stored just before its write. So an index that is listed after the streams covers
    # all of them, and one that is listed before them speaks of nothing that they lack.
    earlier = segments(directory)
    found = segments(directory) if is_growing else earlier
    ends = [_end(found[stream]) for stream in STREAMS]
    unread_streams = (ends[0] > cursor.stdout) + (ends[1] > cursor.stderr)
    index: list[Segment] = []
    if unread_streams == 0 or (unread_streams == 1 and not timed):  # nothing to put in order
        cursor = cursor._replace(record=_end(earlier[INDEX]) // RECORD.size * RECORD.size)
    elif is_growing:
        index = segments(directory)[INDEX]
        found = segments(directory)
    else:
        index = found[INDEX]
    with suppress(_Trimmed):
        for following, (time, *lengths) in _records(directory, index, cursor.record):
            cursor = yield from _read_up_to(directory, found, cursor, lengths)
            cursor = cursor._replace(record=following, time=time)
        yield from _read_up_to(directory, found, cursor, ends)


def last_lines(directory: str, lines: int) -> Generator[None, None, Cursor]:
    """Return the cursor before the last lines. It yields after each block that it has searched."""
    found = segments(directory)
    ends = [_end(found[stream]) for stream in STREAMS]
    offsets = ends.copy()
    records = _records_backwards(directory, found[INDEX])
    if not lines:
        following, (time, *_) = next(records)
        return Cursor(ends[0], ends[1], following, time)
    for following, (time, *lengths) in records:
        for stream in (1, 0):
            for start, block in _blocks_backwards(
                directory, stream, found[STREAMS[stream]], lengths[stream], offsets[stream]
            ):
                is_last = start + len(block) == ends[stream]  # its last line counts, ended or not
                data = block.removesuffix(b"\n") + b"\n" if is_last else block
                count = data.count(b"\n")
                if count > lines:
                    offsets[stream] = start + len(data.rsplit(b"\n", lines + 1)[0]) + 1
                    return Cursor(offsets[0], offsets[1], following, time)
                lines -= count
                yield
            offsets[stream] = min(lengths[stream], offsets[stream])
    return Cursor()


class _Trimmed(Exception):
    """A file was dropped or shortened after it was listed."""


def _end(row: list[Segment]) -> int:
    return max((segment.end for segment in row), default=0)


def _read_up_to(
    directory: str, found: dict[str, list[Segment]], cursor: Cursor, lengths: list[int]
) -> Generator[Span, None, Cursor]:
    """Yield what lies between the cursor and these lengths, and return the new cursor."""
    for stream, name in enumerate(STREAMS):
        for segment in found[name]:
            offset = int(cursor[stream])
            end = min(segment.end, lengths[stream])
            while offset < end:
                is_gap = offset < segment.start
                if is_gap:
                    left_out = size(segment.start - offset)
                    data = f"\n[spoold: {left_out} of output left out]\n".encode()
                    offset = segment.start
                else:
                    data = read_segment(directory, name, segment, offset, min(end, offset + _BLOCK))
                    if not data:
                        raise _Trimmed
                    offset += len(data)
                cursor = cursor._replace(**{name: offset})
                yield Span(stream, cursor.time or segment.modified_at, data, is_gap, cursor)
    return cursor


# The offset that follows a record, and the record.
_Entry = tuple[int, tuple[float, int, int]]


def _records(directory: str, index: list[Segment], offset: int) -> Iterator[_Entry]:
    for segment in index:
        for start in range(max(offset, segment.start), segment.end, _RECORDS_AT_ONCE * RECORD.size):
            yield from _unpack(directory, segment, start)


def _records_backwards(directory: str, index: list[Segment]) -> Iterator[_Entry]:
    for segment in reversed(index):
        for start in reversed(range(segment.start, segment.end, _RECORDS_AT_ONCE * RECORD.size)):
            yield from reversed(_unpack(directory, segment, start))
    yield 0, (0.0, 0, 0)


def _unpack(directory: str, segment: Segment, start: int) -> list[_Entry]:
    end = min(start + _RECORDS_AT_ONCE * RECORD.size, segment.end)
    data = read_segment(directory, INDEX, segment, start, end)
    records = RECORD.iter_unpack(data[: len(data) - len(data) % RECORD.size])
    return [(start + number * RECORD.size, each) for number, each in enumerate(records, 1)]


def _blocks_backwards(
    directory: str, stream: int, row: list[Segment], least: int, most: int
) -> Iterator[tuple[int, bytes]]:
    for segment in reversed(row):
        first = max(least, segment.start)
        for end in range(min(most, segment.end), first, -_BLOCK):
            start = max(end - _BLOCK, first)
            yield start, read_segment(directory, STREAMS[stream], segment, start, end)
