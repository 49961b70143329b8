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

    Each may need two pipes, two files, a socket and `more_descriptors`.
    """
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    fitting = (descriptors - _SPARE_DESCRIPTORS) // (5 + more_descriptors)
    return max(min(fitting, _MOST_CAPTURES), 1)


class Capture:
    """Reads a child's stdout and stderr, and holds them until `write` is called.

    `Child` opens and closes it round each try. It has a pipe only while that stream is being read.
    """

    def __init__(self, reaper: Reaper) -> None:
        self._reaper = reaper
        self._held = {STDOUT: Backlog(), STDERR: Backlog()}
        self._pipes: dict[int, int] = {}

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

    def add(self, stream: int, piece: bytes) -> None:
        """Take `piece` as the child's next output."""
        self._held[stream].append(piece)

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
        for piece in self._held[stream].drain():
            self._reaper.pool.outlet.write(stream, piece)
