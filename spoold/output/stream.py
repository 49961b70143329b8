"""The layout of an attempt's output on disk, and the writing of one stream.

Each stream is a row of files named STREAM.OFFSET, where OFFSET counts all that the task wrote
before that file. The first holds the head, half of the limit. The others hold a quarter each, and
only the last two are kept. So a reader finds a gap by the names alone, even while it is written.

The index is stored as a third stream. Each of its records gives a time, and the length that stdout
and stderr had just before the write that came at that time. Output can be read without it,
so it is never synced, and is left out if it would have one record.
"""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass

from spoold.system.disk import sync

STREAMS = ("stdout", "stderr")
INDEX = "index"
RECORD = struct.Struct("<dQQ")
EVERYTHING = 1 << 61  # an offset that lies past all output

_ROOM_FOR_MARK = 64  # the line that a reader puts in place of the gap
_MOST_COPIED = RECORD.size << 15  # under a MiB, and a whole number of records
_NAME = re.compile(r"(stdout|stderr|index)\.([0-9]{1,18})")


@dataclass
class Segment:
    """One file of a stream."""

    start: int
    length: int
    modified_at: float = 0.0

    @property
    def end(self) -> int:
        return self.start + self.length


def quarter(limit: int) -> int:
    """Return the length of a file of the tail."""
    return (limit - _ROOM_FOR_MARK) // 4


def index_limit(limit: int) -> int:
    """Return the limit for the index of so much output. No record then straddles two files."""
    return _ROOM_FOR_MARK + 4 * RECORD.size * max(limit // (64 * RECORD.size), 10)


def make_directory(path: str, levels: int = 4) -> None:
    """Make an attempt's directory, but never the state's, which may have been moved away."""
    is_top = os.path.basename(path) in ("output", "alerts")  # someone may remove it to make room
    for tries_left in (2, 1, 0):  # the daemon may remove an empty parent meanwhile
        try:
            with suppress(FileExistsError):
                os.mkdir(path, 0o700 if is_top else 0o777)
            return
        except FileNotFoundError:
            if is_top or levels == 1 or not tries_left:
                raise
            make_directory(os.path.dirname(path), levels - 1)


class Writer:
    """Writes one stream, for an `AttemptWriter`.

    It holds the list of the stream's files, of which only the last is open. `offset` counts all
    that the task wrote, whether or not it was kept. It never raises, because a task must not die
    of our disk: bytes that cannot be written become a gap, and `problem` says why.
    """

    def __init__(self, directory: str, stream: str, limit: int) -> None:
        self.limit = limit  # it may be changed at any time
        self.offset = 0
        self.problem: str | None = None
        self._directory = directory
        self._stream = stream
        self._fd: int | None = None
        self._segments: list[Segment] = []

    @property
    def kept(self) -> int:
        return sum(segment.length for segment in self._segments)

    @property
    def is_over_limit(self) -> bool:
        """Tell whether the files will pass the limit by the time that the last one is full."""
        if not self._segments:
            return False
        room = quarter(self.limit) - self._segments[-1].length
        return self.kept + max(room, 0) > 4 * quarter(self.limit)

    def write(self, data: bytes, needed_from: int = EVERYTHING) -> None:
        """Append `data`, and then `trim`."""
        end = self.offset + len(data)
        try:
            while data:
                if self._fd is None or self._room(len(self._segments) - 1) <= 0:
                    self._fd = self._next_file()
                written = os.write(self._fd, data[: self._room(len(self._segments) - 1)])
                data = data[written:]
                self._segments[-1].length += written
                self.offset += written
        except OSError as error:
            self.lose(end - self.offset, error.strerror)
        self.trim(needed_from)

    def lose(self, length: int, problem: str | None) -> None:
        """Leave a gap of this length."""
        self.problem = problem
        self.offset += length
        self.close()

    def trim(self, needed_from: int = EVERYTHING) -> None:
        """Drop from the middle what is over the limit, except for what a reader still needs."""
        segments = self._segments
        try:
            while self.is_over_limit:
                if len(segments) > 3:
                    number = 1  # the oldest file of the tail
                else:  # the limit has been lowered, so some file is too long
                    number = next(n for n in range(len(segments)) if self._room(n) < 0)
                if segments[number].end > needed_from:
                    return
                if number >= len(segments) - 2:
                    self._split(number)
                if number:
                    os.unlink(self._path(segments.pop(number).start))
                else:
                    segments[0].length = 2 * quarter(self.limit)
                    os.truncate(self._path(segments[0].start), segments[0].length)
        except OSError as error:
            self.problem = error.strerror

    def sync(self) -> None:
        """Make the files outlive a power cut, as the result that follows them will."""
        try:
            for segment in self._segments:
                sync(self._path(segment.start))
            if self._segments:
                sync(self._directory)
        except OSError as error:
            self.problem = error.strerror

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            with suppress(OSError):
                os.close(fd)

    def _path(self, start: int) -> str:
        return f"{self._directory}/{self._stream}.{start}"

    def _room(self, number: int) -> int:
        """Return how much more fits into a file. It is negative if the limit was lowered."""
        return quarter(self.limit) * (1 if number else 2) - self._segments[number].length

    def _next_file(self) -> int:
        self.close()
        # After a failed write, an empty file must not push out one that holds something.
        if self._segments and not self._segments[-1].length:
            os.unlink(self._path(self._segments.pop().start))
        if not self._segments:
            make_directory(self._directory)
        fd = self._create(self.offset)
        self._segments.append(Segment(self.offset, 0))
        return fd

    def _create(self, start: int) -> int:
        return os.open(self._path(start), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)

    def _split(self, number: int) -> None:
        """Copy the end of a file that is too long into one of its own, so that a tail remains."""
        self.close()
        old = self._segments[number]
        length = min(quarter(self.limit), -self._room(number), _MOST_COPIED)
        with open(self._path(old.start), "rb") as file:
            data = os.pread(file.fileno(), length, old.length - length)
        with open(self._create(old.end - length), "wb") as file:
            file.write(data)
        self._segments.insert(number + 1, Segment(old.end - length, length))


def files(directory: str) -> list[os.DirEntry[str]]:
    """Return the files of an attempt's streams and index, without anything that it saved."""
    try:
        return [entry for entry in os.scandir(directory) if _NAME.fullmatch(entry.name)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def segments(directory: str) -> dict[str, list[Segment]]:
    """Return the files of each stream, and of the index, in order."""
    found: dict[str, list[Segment]] = {name: [] for name in (*STREAMS, INDEX)}
    for entry in files(directory):
        stream, _, start = entry.name.partition(".")
        with suppress(FileNotFoundError):
            status = entry.stat()
            found[stream].append(Segment(int(start), status.st_size, status.st_mtime))
    for row in found.values():
        row.sort(key=lambda segment: segment.start)
    return found


def read_segment(directory: str, stream: str, segment: Segment, start: int, end: int) -> bytes:
    """Return these offsets of a stream from one file, or less if it has been trimmed since."""
    try:
        fd = os.open(f"{directory}/{stream}.{segment.start}", os.O_RDONLY)
    except FileNotFoundError:
        return b""
    try:
        return os.pread(fd, end - start, start - segment.start)
    finally:
        os.close(fd)


def tail(directory: str, stream: str, lines: int) -> list[str]:
    """Return the last lines of a stream as text, from no more than its last 4 KiB."""
    data = b""
    row = segments(directory)[stream]
    reached = row[-1].end if row else 0
    for segment in reversed(row):
        if segment.end == reached or not data:
            reached = max(segment.start, segment.end - (4096 - len(data)))
            data = read_segment(directory, stream, segment, reached, segment.end) + data
    return [line.decode(errors="backslashreplace") for line in data.splitlines()[-lines:]]


def starts_among(stream: str, names: list[str]) -> list[int]:
    """Return the offsets at which a stream's files begin. Any other name is passed over."""
    matches = map(_NAME.fullmatch, names)
    return sorted(int(match[2]) for match in matches if match and match[1] == stream)
