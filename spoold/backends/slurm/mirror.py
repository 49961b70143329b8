"""Copying a job's output from its folder to where a local task's would lie. It may block.

Both sides are in the format of `runner.output`. What is left to copy follows from the names and
sizes of the files alone, so a new daemon goes on where the last one stopped.
"""

import os
from contextlib import suppress

from spoold.backends.slurm.folder import Folder
from spoold.disk import sync
from spoold.runner import output

_LEAST_ON_NODE = 1 << 20  # each piece costs the wrapper several processes
AT_ONCE = 4 << 20


def node_quarter(limit: int) -> int:
    """A multiple of ours, so that each of our pieces lies within one of the node's."""
    quarter = output.quarter(limit)
    return quarter * -(-_LEAST_ON_NODE // quarter)


class Mirror:
    def __init__(self, folder: Folder, directory: str, limit: int) -> None:
        self.problem: str | None = None
        self._folder = folder
        self._directory = directory
        self._quarter = output.quarter(limit)

    def copy(self, names: list[str]) -> int:
        """Some more of the folder's files, which are `names`. Returns how many bytes."""
        return sum(self._copy_stream(stream, names) for stream in output.STREAMS)

    def sync(self) -> None:
        """Make it outlive a power cut, as the result that follows it will."""
        try:
            if names := self._names():
                for name in [*names, "."]:
                    sync(f"{self._directory}/{name}")
        except OSError as error:
            self.problem = error.strerror

    def _copy_stream(self, stream: str, names: list[str]) -> int:
        if not (sources := output.starts_among(stream, names)):
            return 0
        with self._folder.open(f"{stream}.{sources[-1]}") as file:
            if not file:
                return 0
            pieces = self._pieces(sources[-1] + os.fstat(file.fileno()).st_size)
        copied = 0
        for start, end in pieces.items():  # in order, or a reader would see a gap
            path = f"{self._directory}/{stream}.{start}"
            offset = start + (os.path.getsize(path) if os.path.exists(path) else 0)
            source = max((each for each in sources if each <= offset), default=None)
            if source is None or offset >= end or copied == AT_ONCE:
                continue
            with self._folder.open(f"{stream}.{source}") as file:
                length = min(end - offset, AT_ONCE - copied)
                data = os.pread(file.fileno(), length, offset - source) if file else b""
            if data:
                copied += self._write(path, offset - start, data)
        for start in output.starts_among(stream, self._names()):
            if start not in pieces:
                with suppress(OSError):
                    os.unlink(f"{self._directory}/{stream}.{start}")
        return copied

    def _pieces(self, length: int) -> dict[int, int]:
        """The start and end of each file that is kept of a stream of this length."""
        head = 2 * self._quarter
        tail = range(head, length, self._quarter)[-2:]
        return {0: min(head, length)} | {at: min(at + self._quarter, length) for at in tail}

    def _write(self, path: str, position: int, data: bytes) -> int:
        """Never fails: a task's result must not wait for our disk."""
        try:
            os.makedirs(self._directory, exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(position)
                file.write(data)
        except OSError as error:
            self.problem = error.strerror
            return 0
        return len(data)

    def _names(self) -> list[str]:
        return os.listdir(self._directory) if os.path.isdir(self._directory) else []
