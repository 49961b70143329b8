"""A block of --pipe on its way to a job's stdin."""

import os

from spoold.system.loop import Loop


class Feed:
    """Writes the block into a pipe as fast as the job reads it.

    The reading end stays open here too, so a job that stops reading early causes no error.
    """

    def __init__(self, loop: Loop, block: bytes) -> None:
        self._loop = loop
        self._rest = memoryview(block)
        self.stdin, self._fd = os.pipe()
        os.set_blocking(self._fd, False)
        loop.watch(self._fd, None, self._write)

    def close(self) -> None:
        """Drop what the job has left unread."""
        self._stop()
        os.close(self.stdin)

    def _write(self) -> None:
        try:
            self._rest = self._rest[os.write(self._fd, self._rest) :]
        except BlockingIOError:
            return
        if not self._rest:
            self._stop()

    def _stop(self) -> None:
        if self._fd >= 0:
            self._loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd, self._rest = -1, memoryview(b"")
