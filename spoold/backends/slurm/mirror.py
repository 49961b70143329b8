"""Copying a job's output from its directory to where a local task's would lie. It may block.

Both sides are in the format of `output.stream`. What is left to copy follows from the names and
sizes of the files alone, so a new daemon goes on where the last one stopped.
"""

import errno
import math
import os
from contextlib import suppress

from spoold.backends.slurm.job_dir import JobDir
from spoold.model.launch import Result
from spoold.model.output import MIN_LIMIT
from spoold.output import room
from spoold.output.stream import STREAMS, files, make_directory, quarter, segments, starts_among
from spoold.system.disk import sync

_LEAST_ON_NODE = 1 << 20  # each piece costs the wrapper several processes
AT_ONCE = 4 << 20


def node_quarter(limit: int) -> int:
    """Return the length of a piece on the node. It is a multiple of ours, so no less is kept."""
    ours = quarter(limit)
    return ours * math.ceil(_LEAST_ON_NODE / ours)


class OutputMirror:
    """Keeps the head and the tail of each stream, within the room that output has on this host.

    It holds the attempt's claim and the length of a piece, which only ever falls. The job's poller
    calls `copy` until the job has ended, and then `finish`.
    """

    def __init__(self, job_dir: JobDir, directory: str, limit: int) -> None:
        self._job_dir = job_dir
        self._directory = directory
        self._quarter = quarter(limit)
        self._claim = room.Claim(directory)
        self._problem: str | None = None
        self._shortened_by: str | None = None

    def copy(self, names: list[str]) -> int:
        """Copy some more of the job's files, which are `names`, and return how many bytes."""
        lengths = {stream: self._length(stream, names) for stream in STREAMS}
        if sum(lengths.values()) > room.SMALL:
            self._fit([*lengths.values()])
        return sum(self._copy_stream(s, length, names) for s, length in lengths.items() if length)

    def finish(self, result: Result) -> Result:
        """Make the copy durable, and add to the result any loss not due to max_output."""
        self._claim.withdraw()
        try:
            if written := files(self._directory):
                for entry in written:
                    sync(entry.path)
                sync(self._directory)
        except OSError as error:
            self._problem = error.strerror
        return result.with_output_losses(self._problem, self._shortened_by)

    def _length(self, stream: str, names: list[str]) -> int:
        if not (starts := starts_among(stream, names)):
            return 0
        with self._job_dir.open(f"{stream}.{starts[-1]}") as file:
            return starts[-1] + os.fstat(file.fileno()).st_size if file else 0

    def _fit(self, lengths: list[int]) -> None:
        """Halve the pieces until they fit. Each change means copying the tail again."""
        rows = segments(self._directory).values()
        allowed = self._claim.renew(sum(segment.length for row in rows for segment in row))
        while self._quarter >= MIN_LIMIT // 2:
            if sum(min(length, 4 * self._quarter) for length in lengths) <= allowed.limit:
                break
            self._quarter //= 2
            self._shortened_by = allowed.cause

    def _copy_stream(self, stream: str, length: int, names: list[str]) -> int:
        pieces, sources = self._pieces(length), starts_among(stream, names)
        reached = self._trim(stream, pieces)
        copied = 0
        for start, end in pieces.items():  # in order, or a reader would see a gap
            offset = reached.get(start, start)
            while offset < end and copied < AT_ONCE:
                data = self._read(stream, sources, offset, min(end - offset, AT_ONCE - copied))
                if not data or not self._write(f"{stream}.{start}", offset - start, data):
                    break
                offset += len(data)
                copied += len(data)
        return copied

    def _pieces(self, length: int) -> dict[int, int]:
        """Return the start and end of each file that is kept of a stream of this length."""
        head = 2 * self._quarter
        tail = range(head, length, self._quarter)[-2:]
        return {0: min(head, length)} | {at: min(at + self._quarter, length) for at in tail}

    def _trim(self, stream: str, pieces: dict[int, int]) -> dict[int, int]:
        """Remove what lies outside the pieces, and return how far each has been copied."""
        reached = {}
        for segment in segments(self._directory)[stream]:
            path = f"{self._directory}/{stream}.{segment.start}"
            with suppress(OSError):
                if segment.start not in pieces:
                    os.unlink(path)
                    continue
                reached[segment.start] = segment.end
                if segment.end > pieces[segment.start]:
                    os.truncate(path, pieces[segment.start] - segment.start)
        return reached

    def _read(self, stream: str, sources: list[int], offset: int, length: int) -> bytes:
        source = max((each for each in sources if each <= offset), default=0)
        with self._job_dir.open(f"{stream}.{source}") as file:
            return os.pread(file.fileno(), length, offset - source) if file else b""

    def _write(self, name: str, position: int, data: bytes) -> bool:
        """Tell whether it was written. This never raises: a result must not wait for our disk."""
        if self._claim.is_disk_full():
            self._problem = os.strerror(errno.ENOSPC)
            return False
        try:
            make_directory(self._directory)
            fd = os.open(f"{self._directory}/{name}", os.O_WRONLY | os.O_CREAT, 0o600)
            with open(fd, "wb") as file:
                file.seek(position)
                file.write(data)
        except OSError as error:
            self._problem = error.strerror
            return False
        return True
