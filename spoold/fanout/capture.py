"""A child's output, held back so that it does not mix with another's.

It comes through pipes rather than files, which `echo >/dev/stderr` would truncate.
"""

import os
import resource
from functools import partial

from spoold.fanout.backlog import Backlog
from spoold.fanout.family import Family
from spoold.fanout.outlet import STDERR, STDOUT

_CHUNK = 64 * 1024
_CHUNKS_IN_A_PIPE = 16  # at the largest size that its writer can give it
_MOST_CAPTURES = 2000
_SPARE_DESCRIPTORS = 32


def most_captures() -> int:
    """How many may exist at once. Each may need two pipes, two files and a borrowed slot."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(min((descriptors - _SPARE_DESCRIPTORS) // 5, _MOST_CAPTURES), 1)


class Capture:
    def __init__(self, family: Family, tag: bytes = b"") -> None:
        """Each line is written with `tag` before it."""
        self.length = 0
        self._family = family
        self._tag = tag
        self._held = {STDOUT: Backlog(), STDERR: Backlog()}
        self._pipes: dict[int, int] = {}
        self._in_mid_line = {STDOUT: False, STDERR: False}
        self._passes_lines = False

    def open(self) -> dict[int, int]:
        """The child's end of each stream. The caller closes them."""
        ends = {}
        for stream in self._held:
            self._pipes[stream], ends[stream] = os.pipe()
            os.set_blocking(self._pipes[stream], False)
            self._family.pool.loop.watch(self._pipes[stream], partial(self._read, stream))
        return ends

    def close(self) -> None:
        """Take what the child has written, without waiting for whatever it left running."""
        for stream in list(self._pipes):
            for _ in range(_CHUNKS_IN_A_PIPE + 1):
                if not self._read(stream):
                    break
            if stream in self._pipes:
                self._family.discard(self._pipes[stream])
                self._close(stream)

    def pass_lines(self) -> None:
        """From now on, hold back only a line that is not yet whole."""
        if self._passes_lines:
            return
        self._passes_lines = True
        for stream, held in self._held.items():
            self._held[stream] = Backlog()
            for piece in held.drain():
                self.add(stream, piece)

    def add(self, stream: int, piece: bytes) -> None:
        if self._passes_lines and (end := piece.rfind(b"\n") + 1):
            self._held[stream].append(piece[:end])
            self._write(stream)
            piece = piece[end:]
        if piece:
            self._held[stream].append(piece)

    def write(self) -> None:
        for stream in self._held:
            self._write(stream)

    def forget(self) -> None:
        for held in self._held.values():
            held.clear()

    def _read(self, stream: int) -> bool:
        if stream not in self._pipes:
            return False
        try:
            piece = os.read(self._pipes[stream], _CHUNK)
        except BlockingIOError:
            return False
        if piece:
            self.length += len(piece)
            self.add(stream, piece)
        else:
            self._close(stream)
        return bool(piece)

    def _close(self, stream: int) -> None:
        self._family.pool.loop.unwatch(self._pipes[stream])
        os.close(self._pipes.pop(stream))

    def _write(self, stream: int) -> None:
        outlet = self._family.pool.outlet
        step = max(_CHUNK // len(self._tag), 1) if self._tag else _CHUNK  # tags multiply its size
        for piece in self._held[stream].drain():
            for start in range(0, len(piece), step):
                outlet.write(stream, self._tagged(stream, piece[start : start + step]))

    def _tagged(self, stream: int, piece: bytes) -> bytes:
        if not self._tag:
            return piece
        first_tag = b"" if self._in_mid_line[stream] else self._tag
        self._in_mid_line[stream] = not piece.endswith(b"\n")
        return first_tag + piece[:-1].replace(b"\n", b"\n" + self._tag) + piece[-1:]
