"""A child's output, held back so that it does not mix with another's.

It comes through pipes rather than files, which `echo >/dev/stderr` would truncate.
"""

import os
import resource
from functools import partial

from spoold.fanout.backlog import Backlog
from spoold.fanout.outlet import STDERR, STDOUT
from spoold.fanout.reaper import Reaper

_CHUNK = 64 * 1024
_CHUNKS_IN_A_PIPE = 16  # at the largest size that its writer can give it
_MOST_CAPTURES = 2000
_SPARE_DESCRIPTORS = 32


def most_captures(more_descriptors: int = 0) -> int:
    """Return how many jobs can have their output captured at once.

    Each may need two pipes, two files, a borrowed slot and `more_descriptors`.
    """
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(min((descriptors - _SPARE_DESCRIPTORS) // (5 + more_descriptors), _MOST_CAPTURES), 1)


class Capture:
    """Reads a child's stdout and stderr, and holds them until `write` is called."""

    def __init__(self, reaper: Reaper, tag: bytes = b"") -> None:
        """Each line is written with `tag` before it."""
        self.length = 0  # of stdout
        self._reaper = reaper
        self._tag = tag
        self._held = {STDOUT: Backlog(), STDERR: Backlog()}
        self._pipes: dict[int, int] = {}
        self._in_mid_line = {STDOUT: False, STDERR: False}
        self._passes_lines = False

    def open(self) -> dict[int, int]:
        """Make the pipes, and return the child's end of each. The caller closes those."""
        ends = {}
        for stream in self._held:
            self._pipes[stream], ends[stream] = os.pipe()
            os.set_blocking(self._pipes[stream], False)
            self._reaper.pool.loop.watch(self._pipes[stream], partial(self._read, stream))
        return ends

    def close(self) -> None:
        """Take what the child has written, without waiting for whatever it left running."""
        for stream in list(self._pipes):
            for _ in range(_CHUNKS_IN_A_PIPE + 1):
                if not self._read(stream):
                    break
            if stream in self._pipes:
                self._reaper.discard(self._pipes[stream])
                self._close(stream)

    def pass_lines(self) -> None:
        """From now on, hold back only a line that is not yet whole."""
        if self._passes_lines:
            return
        self._passes_lines = True
        for stream, held in self._held.items():
            self._held[stream] = Backlog()
            for piece in held.drain():
                self.keep(stream, piece)

    def add(self, stream: int, piece: bytes) -> None:
        """Take `piece` as the child's next output."""
        self.length += len(piece) if stream == STDOUT else 0
        self.keep(stream, piece)

    def keep(self, stream: int, piece: bytes) -> None:
        """Hold `piece` back. A subclass may put it elsewhere."""
        if self._passes_lines and (end := max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1):
            self._held[stream].append(piece[:end])
            self._write(stream)
            piece = piece[end:]
        if piece:
            self._held[stream].append(piece)

    def complete(self) -> None:
        """Tell a subclass that the job has ended for good, and was not cut short."""

    def write(self) -> None:
        """Print all that is held: stdout, and then stderr."""
        for stream in self._held:
            self._write(stream)

    def forget(self) -> None:
        """Drop all that is held, as before a retry."""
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
            self.add(stream, piece)
        else:
            self._close(stream)
        return bool(piece)

    def _close(self, stream: int) -> None:
        self._reaper.pool.loop.unwatch(self._pipes[stream])
        os.close(self._pipes.pop(stream))

    def _write(self, stream: int) -> None:
        outlet = self._reaper.pool.outlet
        step = max(_CHUNK // len(self._tag), 1) if self._tag else _CHUNK  # tags multiply its size
        for piece in self._held[stream].drain():
            for start in range(0, len(piece), step):
                outlet.write(stream, self._tagged(stream, piece[start : start + step]))

    def _tagged(self, stream: int, piece: bytes) -> bytes:
        if not self._tag:
            return piece
        first_tag = b"" if self._in_mid_line[stream] else self._tag
        self._in_mid_line[stream] = not piece.endswith((b"\n", b"\r"))
        # A carriage return begins a line too: on a terminal, what follows would cover the tag.
        parts = (part.replace(b"\n", b"\n" + self._tag) for part in piece[:-1].split(b"\r"))
        return first_tag + (b"\r" + self._tag).join(parts) + piece[-1:]
