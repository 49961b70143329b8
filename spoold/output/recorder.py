"""Reading an attempt's stdout and stderr from pipes into its output directory."""

import os

from spoold.model.launch import Launch, Result
from spoold.output.order import Pipes, interleave, pipes_of
from spoold.output.writer import RENEWAL, AttemptWriter
from spoold.system.loop import Loop, Timer

_READ_SIZE = 1 << 16
_PIPE_CAPACITY = 1 << 20  # the most that a task can raise it to
_PAUSE = 0.01  # between looks at a reader who is behind


class Recorder:
    """Keeps all that one attempt prints.

    It holds the reading ends of the two pipes, and what was read but cannot be put in order yet.
    Until the first byte it does not touch the disk. While a reader who must have every byte is
    behind, it reads nothing, so the task waits on its full pipe. The runner makes one for each
    attempt, and calls `finish` at its end and `close` before the next.
    """

    def __init__(self, loop: Loop, launch: Launch) -> None:
        self._loop = loop
        self._launch = launch
        self._streams: dict[int, int] = {}  # 0 for stdout and 1 for stderr, by pipe
        self._open: list[int] = []
        self._unsorted: dict[int, bytes] = {}  # what was read and is not yet stored, by pipe
        self._writes: list[int] = []  # the pipe of each write that is not yet stored
        self._pipes: Pipes  # set by `pipe`, whose failure only postpones the task
        self._writer: AttemptWriter | None = None
        self._timer: Timer | None = None

    @property
    def is_open(self) -> bool:
        """Tell whether any process may still write."""
        return bool(self._open)

    def pipe(self, descriptor: int) -> int:
        """Return the end that the task gets as descriptor 1 or 2. The caller closes it."""
        self._pipes = pipes_of(self._loop)
        self._pipes.listener = self._step
        ours, theirs = self._pipes.open(self._launch.credentials)
        self._open.append(ours)
        self._streams[ours] = descriptor - 1
        self._unsorted[ours] = b""
        return theirs

    def finish(self, result: Result) -> Result:
        """Store durably what has been written so far, and note any loss in the result."""
        for _ in range(_PIPE_CAPACITY // _READ_SIZE + 2):  # a process that is left may never stop
            if not self._open:
                break
            self._writes += self._pipes.take_writes()
            if not self._copy():
                break
        if not self._writer:
            return result._replace(printed=False)
        self._store([])
        self._writer.trim()
        return self._writer.finish(result)

    def close(self) -> None:
        while self._open:
            os.close(self._open.pop())
        if self._timer:
            self._timer.cancel()
        if self._writer:
            self._writer.close()
            self._writer = None
            self._pipes.limit_signals(False)

    def _step(self) -> None:
        """Copy some output, unless a reader is behind, and arrange for the next step."""
        self._writes += self._pipes.take_writes()
        if self._writer and not self._writer.trim():
            self._step_in(_PAUSE)
        elif self._copy():
            self._step_in(0)
        elif self._writer and self._writer.has_claim:  # others may come to need part of its room
            self._step_in(RENEWAL)

    def _step_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._step)

    def _copy(self) -> bool:
        """Read each pipe once, and store what can be put in order. Tell whether more may follow."""
        has_read = False
        for pipe in self._open.copy():
            try:
                data = os.read(pipe, _READ_SIZE)
            except BlockingIOError:
                continue
            if data:
                self._unsorted[pipe] += data
                has_read = True
            else:
                self._open.remove(pipe)
                os.close(pipe)
        if not has_read and not self._writer:
            self._writes.clear()
            return False
        newer = self._pipes.take_writes()
        self._store(newer)
        return has_read or bool(newer)

    def _store(self, newer: list[int]) -> None:
        if not self._writer:
            self._pipes.limit_signals(True)
            self._writer = AttemptWriter(self._launch)
        runs, self._writes = interleave(self._unsorted, self._writes, newer)
        for pipe, data in runs:
            self._writer.write(self._streams[pipe], data)
