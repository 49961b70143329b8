"""Storing what one attempt prints: both streams and their index, within the room that it has."""

import errno
import os
import time

from spoold.model.launch import Launch, Result
from spoold.output import room as output_room
from spoold.output import stream as output
from spoold.output.stream import EVERYTHING, MIN_LIMIT, RECORD, Writer

_SAME_TIME = 0.01  # writes to one stream within this span share a record of the index
_TIME_TO_ATTACH = 10.0  # for a submitter who will read the output to set a bookmark


class OutputFiles:
    """Writes an attempt's output directory."""

    def __init__(self, launch: Launch) -> None:
        self._directory = launch.output
        self._max_output = launch.max_output
        self._streams = [Writer(launch.output, name, launch.max_output) for name in output.STREAMS]
        self._index = Writer(launch.output, output.INDEX, output.index_limit(launch.max_output))
        self._claim = output_room.Claim(launch.output)
        self._is_full = self._claim.is_disk_full()
        self._credit = output_room.SMALL  # how much may be written before the claim is renewed
        self._cause: str | None = None  # of a limit that is below max_output
        self._shortened_by: str | None = None
        self._expects_reader_until = time.monotonic() + _TIME_TO_ATTACH if launch.relayed else 0
        self._first_record = b""  # held back: the time of a single write is that of its file
        self._last: tuple[int, float] | None = None  # the stream and time of the last record
        self.has_claim = False

    def write(self, stream: int, data: bytes) -> None:
        """Append to stdout (0) or stderr (1). The caller must `trim` afterwards."""
        self._credit -= len(data)
        if self._credit < 0:
            self.renew()
        if self._is_full:
            self._streams[stream].lose(len(data), os.strerror(errno.ENOSPC))
            self._credit = 0
            return
        now = time.time()
        if not self._last or self._last[0] != stream or abs(now - self._last[1]) > _SAME_TIME:
            record = RECORD.pack(now, self._streams[0].offset, self._streams[1].offset)
            if self._last:
                self._index.write(self._first_record + record)
            self._first_record = b"" if self._last else record
            self._last = stream, now
        self._streams[stream].write(data, needed_from=0)

    def renew(self) -> None:
        """Set the limits anew, from the room on the disk and what other attempts use."""
        kept = [writer.kept for writer in self._streams]
        allowed = self._claim.renew(sum(kept) + self._index.kept)
        self._credit, self._is_full, self.has_claim = allowed.step, allowed.is_full, True
        self._index.limit = output.index_limit(min(allowed.limit, self._max_output))
        shared = allowed.limit - self._index.kept
        for writer, other in zip(self._streams, reversed(kept), strict=True):
            writer.limit = max(min(shared - min(other, shared // 2), self._max_output), MIN_LIMIT)
        self._cause = allowed.cause
        self._index.trim()

    def trim(self) -> bool:
        """Drop what is over the limits. Return False if that must wait for a reader."""
        if not any(writer.is_over_limit for writer in self._streams):
            return True
        if bookmark := output_room.bookmark(self._directory, time.time()):
            self._expects_reader_until = 0
        elif time.monotonic() < self._expects_reader_until:
            return False
        for writer, offset in zip(self._streams, bookmark or [EVERYTHING] * 2, strict=True):
            before = writer.kept
            writer.trim(offset)
            if writer.kept < before and writer.limit < self._max_output:
                self._shortened_by = self._cause
        return not bookmark or not any(writer.is_over_limit for writer in self._streams)

    def finish(self, result: Result) -> Result:
        """Make the streams durable, and add to the result any loss not due to max_output."""
        for writer in self._streams:
            writer.sync()
        self._claim.withdraw()
        self._credit, self.has_claim = 0, False  # a process that is left behind claims anew
        problem = self._streams[0].problem or self._streams[1].problem
        return result.with_output_losses(problem, self._shortened_by)

    def close(self) -> None:
        for writer in (*self._streams, self._index):
            writer.close()
