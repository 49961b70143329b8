"""Storing what one attempt prints: both streams and their index, within the room that it has."""

import errno
import os
import time

from spoold.model.launch import Launch, Result
from spoold.model.output import MIN_LIMIT
from spoold.output import bookmark, room
from spoold.output.stream import EVERYTHING, INDEX, RECORD, STREAMS, Writer, index_limit

RENEWAL = 0.5  # seconds after which a claim is renewed, even if nothing was printed

_SAME_TIME = 0.01  # writes to one stream within this span share a record of the index
_TIME_TO_ATTACH = 10.0  # for a submitter who will read the output to set a bookmark


class AttemptWriter:
    """Writes an attempt's output directory, for its `Recorder`.

    It holds a `Writer` for each stream and one for the index, and sets their limits from its
    claim. Each renewal of the claim grants a credit of bytes, and nothing is written beyond that
    credit without another renewal. It never raises: a loss is noted in the attempt's result.
    """

    def __init__(self, launch: Launch) -> None:
        self._directory = launch.output
        self._max_output = launch.max_output
        self._streams = [Writer(launch.output, name, launch.max_output) for name in STREAMS]
        self._index = Writer(launch.output, INDEX, index_limit(launch.max_output))
        self._claim = room.Claim(launch.output)
        self._is_disk_full = self._claim.is_disk_full()
        self._credit = room.SMALL
        self._renewed_at = 0.0
        self._cause: str | None = None  # of a limit that is below max_output
        self._shortened_by: str | None = None
        self._expects_reader_until = time.monotonic() + _TIME_TO_ATTACH if launch.relayed else 0
        self._first_record = b""
        self._last_stream: int | None = None  # these two are of the last record
        self._last_time = 0.0

    @property
    def has_claim(self) -> bool:
        """Tell whether `trim` must be called every RENEWAL seconds."""
        return bool(self._renewed_at)

    def write(self, stream: int, data: bytes) -> None:
        """Append to stdout (0) or stderr (1). The caller must `trim` afterwards."""
        self._credit -= len(data)
        if self._credit < 0:
            self._renew()
        if self._is_disk_full:
            self._streams[stream].lose(len(data), os.strerror(errno.ENOSPC))
            self._credit = 0  # so that the next write looks at the disk again
            return
        self._add_record(stream)
        self._streams[stream].write(data, needed_from=0)

    def trim(self) -> bool:
        """Drop what is over the limits. Return False if that must wait for a reader."""
        if self.has_claim and time.monotonic() >= self._renewed_at + RENEWAL:
            self._renew()
        if not self._is_over_limit():
            return True
        offsets = bookmark.read(self._directory)
        if offsets:
            self._expects_reader_until = 0
        elif time.monotonic() < self._expects_reader_until:
            return False
        for writer, offset in zip(self._streams, offsets or [EVERYTHING] * 2, strict=True):
            before = writer.kept
            writer.trim(offset)
            if writer.kept < before and writer.limit < self._max_output:
                self._shortened_by = self._cause
        return not offsets or not self._is_over_limit()

    def finish(self, result: Result) -> Result:
        """Make the streams durable, and add to the result any loss not due to max_output."""
        for writer in self._streams:
            writer.sync()
        self._claim.withdraw()
        self._credit = 0  # a process that is left behind claims anew
        self._renewed_at = 0.0
        problem = self._streams[0].problem or self._streams[1].problem
        return result.with_output_losses(problem, self._shortened_by)

    def close(self) -> None:
        for writer in (*self._streams, self._index):
            writer.close()

    def _is_over_limit(self) -> bool:
        return any(writer.is_over_limit for writer in self._streams)

    def _add_record(self, stream: int) -> None:
        now = time.time()
        if stream == self._last_stream and abs(now - self._last_time) <= _SAME_TIME:
            return
        record = RECORD.pack(now, self._streams[0].offset, self._streams[1].offset)
        if self._last_stream is None:
            self._first_record = record  # a single write needs no index: its file has its time
        else:
            self._index.write(self._first_record + record)
            self._first_record = b""
        self._last_stream = stream
        self._last_time = now

    def _renew(self) -> None:
        """Set the limits anew. Each stream may use what the other leaves, and at least half."""
        kept = [writer.kept for writer in self._streams]
        allowed = self._claim.renew(sum(kept) + self._index.kept)
        self._renewed_at = time.monotonic()
        self._credit = allowed.credit
        self._is_disk_full = allowed.is_disk_full
        self._cause = allowed.cause
        self._index.limit = index_limit(min(allowed.limit, self._max_output))
        shared = allowed.limit - self._index.kept
        for writer, other in zip(self._streams, reversed(kept), strict=True):
            share = max(shared - other, shared // 2, MIN_LIMIT)
            writer.limit = min(share, self._max_output)
        self._index.trim()
