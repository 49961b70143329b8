"""A job's output, with what --tag and --line-buffer do to it."""

from spoold.fanout.backlog import Backlog
from spoold.fanout.capture import Capture
from spoold.fanout.outlet import STDERR, STDOUT
from spoold.fanout.reaper import Reaper

_CHUNK = 64 * 1024


class JobOutput(Capture):
    """Holds the output of one try of a job, and counts it for the joblog."""

    def __init__(self, reaper: Reaper, tag: bytes = b"") -> None:
        """Each line is written with `tag` before it."""
        super().__init__(reaper)
        self.length = 0  # of stdout
        self._tag = tag
        self._in_mid_line = {STDOUT: False, STDERR: False}
        self._passes_lines = False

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
        if stream == STDOUT:
            self.length += len(piece)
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
