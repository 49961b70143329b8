"""An attempt's output on disk.

Each stream is a row of files named STREAM.OFFSET, where OFFSET counts all that the task wrote
before that file. The first holds the head, half of the limit. The others hold a quarter each, and
only the last two are kept. So a reader finds a gap by the names alone, even while it is written.
"""

import os
import re
from contextlib import suppress

from spoold.disk import sync
from spoold.text import size

STREAMS = ("stdout", "stderr")
MIN_LIMIT = 1024

_ROOM_FOR_MARK = 64


def quarter(limit: int) -> int:
    return (limit - _ROOM_FOR_MARK) // 4


def make_directory(path: str, levels: int = 3) -> None:
    """Make an attempt's directory, but never the state's, which may have been moved away."""
    try:
        os.mkdir(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        if levels == 1:
            raise
        make_directory(os.path.dirname(path), levels - 1)
        make_directory(path, 1)


class Writer:
    """Creates nothing until there is output, and never fails: a task must not die of our disk."""

    def __init__(self, directory: str, stream: str, limit: int) -> None:
        self.problem: str | None = None
        self._directory = directory
        self._stream = stream
        self._quarter = quarter(limit)
        self._offset = 0
        self._fd: int | None = None
        self._room = 0
        self._files: list[str] = []

    def write(self, data: bytes) -> None:
        end = self._offset + len(data)
        try:
            while data:
                if self._fd is None or not self._room:
                    self._fd = self._next_file()
                written = os.write(self._fd, data[: self._room])
                data = data[written:]
                self._room -= written
                self._offset += written
        except OSError as error:
            self.problem = error.strerror
            self._offset = end
            self.close()

    def sync(self) -> None:
        """Make it outlive a power cut, as the result that follows it will."""
        try:
            for path in [*self._files, self._directory] if self._files else []:
                sync(path)
        except OSError as error:
            self.problem = error.strerror

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            with suppress(OSError):
                os.close(fd)

    def _next_file(self) -> int:
        self.close()
        # After a failed write, an empty file must not push out one that holds something.
        if self._files and not os.path.getsize(self._files[-1]):
            os.unlink(self._files.pop())
        if len(self._files) == 3:
            os.unlink(self._files.pop(1))
        make_directory(self._directory)
        path = f"{self._directory}/{self._stream}.{self._offset}"
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._room = self._quarter * (1 if self._files else 2)
        self._files.append(path)
        return fd


def read(directory: str, stream: str, offset: int, length: int) -> tuple[bytes, int]:
    """The next piece from `offset` on, or the mark of a gap, and the offset that follows it."""
    for start in _starts(directory, stream):
        if start > offset:
            return f"\n[spoold: {size(start - offset)} of output left out]\n".encode(), start
        with suppress(FileNotFoundError), open(f"{directory}/{stream}.{start}", "rb") as file:
            if offset - start < os.fstat(file.fileno()).st_size:
                data = os.pread(file.fileno(), length, offset - start)
                return data, offset + len(data)
    return b"", offset


def tail(directory: str, stream: str, lines: int) -> list[str]:
    most = 4096
    data = b""
    end = None
    for start in reversed(_starts(directory, stream)):
        with suppress(FileNotFoundError), open(f"{directory}/{stream}.{start}", "rb") as file:
            length = file.seek(0, os.SEEK_END)
            if len(data) >= most or (data and start + length != end):
                break
            file.seek(max(length - most, 0))
            data, end = file.read(most) + data, start
    return [line.decode(errors="backslashreplace") for line in data[-most:].splitlines()[-lines:]]


def _starts(directory: str, stream: str) -> list[int]:
    try:
        return starts_among(stream, os.listdir(directory))
    except FileNotFoundError:
        return []


def starts_among(stream: str, names: list[str]) -> list[int]:
    """The offsets at which the stream's files begin. Any other name is passed over."""
    matches = (re.fullmatch(rf"{stream}\.([0-9]{{1,18}})", name) for name in names)
    return sorted(int(match[1]) for match in matches if match)
