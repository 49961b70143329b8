"""A queue of bytes that spills to disk, so that output which must wait takes little memory."""

import os
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

_IN_MEMORY = 32 * 1024
_OVERHEAD = 48  # what Python spends on each piece, however short
_HEADER = 4


class Backlog:
    """A queue of pieces: the oldest in memory, the rest in an unlinked file in TMPDIR.

    In the file, each piece follows its length. While there is a file, new pieces go to it, which
    keeps their order. It is closed once all of it has been read.
    """

    def __init__(self) -> None:
        self._pieces: deque[bytes] = deque()
        self._held = 0
        self._file: BinaryIO | None = None
        self._read = 0
        self._written = 0

    def __bool__(self) -> bool:
        return bool(self._pieces or self._file)

    def append(self, piece: bytes) -> None:
        if not self._file and self._held < _IN_MEMORY:
            self._pieces.append(piece)
            self._held += len(piece) + _OVERHEAD
            return
        from tempfile import TemporaryFile

        try:
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            self._written += self._file.write(len(piece).to_bytes(_HEADER) + piece)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}. Set TMPDIR.", "temporary file") from None

    def pop(self) -> bytes:
        if self._pieces or not self._file:
            piece = self._pieces.popleft()
            self._held -= len(piece) + _OVERHEAD
            return piece
        length = int.from_bytes(os.pread(self._file.fileno(), _HEADER, self._read))
        piece = os.pread(self._file.fileno(), length, self._read + _HEADER)
        self._read += _HEADER + length
        if self._read == self._written:
            self.clear()
        return piece

    def drain(self) -> Iterator[bytes]:
        while self:
            yield self.pop()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._pieces.clear()
        self._file = None
        self._held = self._read = self._written = 0
