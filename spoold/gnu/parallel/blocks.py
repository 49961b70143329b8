"""--pipe: stdin cut into blocks of whole records, at the places where GNU parallel cuts it."""

import math
import re
from collections.abc import Iterator

from spoold.errors import Refusal
from spoold.gnu.parallel import values
from spoold.gnu.parallel.options import ParallelOptions
from spoold.reporting.text import size

_LONGEST_BLOCK = 2 << 30


class Blocks:
    """Holds the input that is read and not yet given out, and reads no further than it must."""

    def __init__(self, chunks: Iterator[bytes], options: ParallelOptions) -> None:
        self._chunks = chunks
        self._options = options
        self._start = values.separator(options.record_start)
        self._end = values.separator(options.record_end)
        self._separator = self._end + self._start
        self._buffer = bytearray()
        header = options.header or "0"
        lines = "1" if header == ":" else header
        expression = rf"(?:.*\n){{{lines}}}" if lines.isdecimal() else header
        self._header_pattern = values.pattern("--header", expression, may_be_empty=True)

    def __iter__(self) -> Iterator[bytes]:
        options = self._options
        header = self._take_header() if options.header else b""
        count = (options.max_arguments or 0) * (options.max_lines or 1)
        for end in self._ends_by_count(count) if count else self._ends_by_size():
            block = self._take(end)
            if options.removes_separators:
                block = block.replace(self._separator, b"")
                block = block.removeprefix(self._start).removesuffix(self._end)
            if end and (header or block):
                yield header + block

    def _take_header(self) -> bytes:
        wanted = self._options.block_size
        found: re.Match[bytes] | None = None
        has_more = True
        while has_more and not found:
            has_more = self._fill(wanted)
            found = self._header_pattern.match(self._buffer)
            wanted = 2 * len(self._buffer)
        return self._take(found.end() if found else 0)

    def _ends_by_count(self, count: int) -> Iterator[int]:
        """Yield the length of each `count` records, which the caller takes from the buffer."""
        while True:
            position = 0
            for _ in range(count):
                start = position + 1  # a block never ends at a separator that it begins with
                while (position := self._buffer.find(self._separator, start)) < 0:
                    start = max(start, len(self._buffer) - len(self._separator))
                    if not self._fill(len(self._buffer) + 1):
                        yield len(self._buffer)
                        return
            yield position + len(self._end)

    def _ends_by_size(self) -> Iterator[int]:
        """Yield the length of the whole records in each --block, which grows if it holds none."""
        block, left_over = min(self._options.block_size, _LONGEST_BLOCK), 0
        while self._fill(window := left_over + block - left_over % block):
            end = self._last_end(window)
            yield end
            left_over = window - end
            if not end:
                block = math.ceil(block * 1.3 + 1)
        if self._options.max_lines:
            yield self._last_end(len(self._buffer))
        yield len(self._buffer)

    def _last_end(self, window: int) -> int:
        """Return where the last whole record within `window` bytes ends, or 0."""
        if lines := self._options.max_lines:
            for _ in range(self._buffer.count(b"\n", 0, window) % lines):
                window = self._buffer.rfind(b"\n", 0, window)
            return self._buffer.rfind(b"\n", 0, window) + 1
        position = self._buffer.rfind(self._separator, 0, window)
        return 0 if position < 0 else position + len(self._end)

    def _fill(self, length: int) -> bool:
        """Read until the buffer has `length` bytes. Return False if the input ends first."""
        while len(self._buffer) < length:
            if len(self._buffer) >= _LONGEST_BLOCK:
                raise Refusal(
                    f"--pipe: a block has grown past {size(_LONGEST_BLOCK)}. "
                    "Check --recend and --header, or lower -N or -L."
                )
            if not (chunk := next(self._chunks, b"")):
                return False
            self._buffer += chunk
        return True

    def _take(self, length: int) -> bytes:
        taken = bytes(memoryview(self._buffer)[:length])
        del self._buffer[:length]
        return taken
