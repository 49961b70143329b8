"""Reading an attempt's stdout and stderr from pipes into its output directory."""

import os

from spoold.model.launch import Launch, Result
from spoold.output import order as output_order
from spoold.output.writer import OutputFiles
from spoold.system.loop import Loop, Timer

_AT_ONCE = 1 << 16
_PIPE_CAPACITY = 1 << 20  # the most that a task can raise it to
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1
_RENEWAL = 0.5


class Recorder:
    """Keeps all that one attempt prints. Until its first byte, it does not touch the disk."""

    def __init__(self, loop: Loop, launch: Launch) -> None:
        self._loop = loop
        self._launch = launch
        self._streams: dict[int, int] = {}  # 0 or 1, by pipe
        self._open: list[int] = []
        self._unsorted: dict[int, bytes] = {}  # what was read and is not yet stored, by pipe
        self._writes: list[int] = []  # the pipe of each write that is not yet stored
        self._pipes: output_order.Pipes  # set by `pipe`, whose failure only postpones the task
        self._files: OutputFiles | None = None
        self._timer: Timer | None = None
        self._pause = 0.0  # while a reader is behind; the task then waits on its full pipe

    @property
    def is_open(self) -> bool:
        """Tell whether any process may still write."""
        return bool(self._open)

    def pipe(self, stream: int) -> int:
        """Return the end that the task gets as descriptor 1 or 2. The caller closes it."""
        if not self._streams:
            self._pipes = output_order.pipes_of(self._loop)
            self._pipes.listener = self._hear
        ours, theirs = self._pipes.open(self._launch.credentials)
        self._open.append(ours)
        self._streams[ours], self._unsorted[ours] = stream - 1, b""
        return theirs

    def finish(self, result: Result) -> Result:
        """Store durably what has been written so far, and note any loss in the result."""
        for _ in range(_PIPE_CAPACITY // _AT_ONCE + 2) if self._open else ():
            self._writes += self._pipes.take()
            if not self._copy():
                break
        if not self._files:
            return result._replace(printed=False)
        self._store(output_order.interleave(self._unsorted, self._writes, [])[0])
        self._files.trim()
        return self._files.finish(result)

    def close(self) -> None:
        while self._open:
            os.close(self._open.pop())
        if self._timer:
            self._timer.cancel()
        if self._files:
            self._files.close()
            self._pipes.restrain(False)

    def _hear(self) -> None:
        self._writes += self._pipes.take()
        if not self._pause:
            self._carry_on()

    def _carry_on(self) -> None:
        """Copy some output, unless a reader is behind, and see to it that the rest follows."""
        has_more = not self._pause and self._copy()
        if not self._files:
            return
        if self._files.trim():
            has_more, self._pause = has_more or bool(self._pause), 0.0
        else:
            self._pause = min(max(2 * self._pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if self._pause or has_more:
            self._wake_in(self._pause)
        elif self._files.has_claim and self._open:  # others may need part of its room
            self._wake_in(_RENEWAL)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            if self._timer.left <= seconds:
                return
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, lambda: self._wake(seconds))

    def _wake(self, slept: float) -> None:
        self._timer = None
        if self._files and self._files.has_claim and slept >= _LONGEST_PAUSE:
            self._files.renew()
        self._writes += self._pipes.take()
        self._carry_on()

    def _copy(self) -> bool:
        """Read each pipe once and store what can be put in order. Tell whether there was any."""
        has_read = False
        for pipe in self._open.copy():
            try:
                data = os.read(pipe, _AT_ONCE)
            except BlockingIOError:
                continue
            if data:
                self._unsorted[pipe] += data
                has_read = True
            else:
                self._open.remove(pipe)
                self._pipes.give_back(pipe, self._launch.credentials)
        if not has_read and not self._files:
            self._writes.clear()
            return False
        newer = self._pipes.take()
        runs, self._writes = output_order.interleave(self._unsorted, self._writes, newer)
        self._store(runs)
        return has_read or bool(newer)

    def _store(self, runs: list[tuple[int, bytes]]) -> None:
        if not self._files:
            self._pipes.restrain(True)
            self._files = OutputFiles(self._launch)
        for pipe, data in runs:
            self._files.write(self._streams[pipe], data)
