"""Reading an attempt's stdout and stderr from pipes into its output directory."""

import os
from functools import partial

from spoold.loop import Loop
from spoold.model.launch import Launch, Result
from spoold.runner import output

_PIPE_CAPACITY = 1 << 20  # the most that a task can raise it to


class Recorder:
    """Keeps all that one attempt prints."""

    def __init__(self, loop: Loop, launch: Launch) -> None:
        self._loop = loop
        self._owner = launch.credentials
        self._writers = [
            output.Writer(launch.output, name, launch.max_output) for name in output.STREAMS
        ]
        self._pipes: dict[int, output.Writer] = {}

    @property
    def is_open(self) -> bool:
        """Tell whether any process may still write."""
        return bool(self._pipes)

    def pipe(self, stream: int) -> int:
        """Return the end that the task gets as descriptor 1 or 2. The caller closes it."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        if self._owner:  # or the task could not open /dev/stdout
            os.fchown(theirs, *self._owner[:2])
        self._pipes[ours] = self._writers[stream - 1]
        self._loop.watch(ours, partial(self._read, ours))
        return theirs

    def finish(self, result: Result) -> Result:
        """Store durably what has been written so far, and note any loss in the result."""
        for pipe in list(self._pipes):
            self._read(pipe, _PIPE_CAPACITY)
            if pipe in self._pipes:
                self._read(pipe)  # to see its end
        for writer in self._writers:
            writer.sync()
            if writer.problem:
                note = f"some of its output could not be kept: {writer.problem}"
                result = result._replace(note=note)
        return result

    def close(self) -> None:
        for pipe in list(self._pipes):
            self._close(pipe)

    def _read(self, pipe: int, length: int = 1 << 16) -> None:
        try:
            data = os.read(pipe, length)
        except BlockingIOError:
            return
        if data:
            self._pipes[pipe].write(data)
        else:
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        self._loop.unwatch(pipe)
        os.close(pipe)
        self._pipes.pop(pipe).close()
