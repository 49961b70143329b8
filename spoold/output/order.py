"""Learning of writes to pipes, and in which order they came.

Two pipes do not tell which of them was written first. But with O_ASYNC and F_SETSIG the kernel
queues a real-time signal for each write, which names the descriptor, and those keep their order.
They do not give a write's length, so among writes that are read together each is taken as a line.
"""

import fcntl
import os
import resource
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from spoold.model.launch import Credentials
from spoold.system import kernel
from spoold.system.loop import Loop

_INFO = 128  # the size of a signalfd_siginfo, whose sixth 32-bit field is the descriptor
_AT_ONCE = 128 * _INFO
_SIGNAL = int(signal.SIGRTMIN)


class Pipes:
    """Makes a runner's pipes. Their signals stay blocked, and are read from a signalfd."""

    def __init__(self, loop: Loop) -> None:
        # The second stands in for those that could not be queued.
        self._fd = kernel.signalfd(_SIGNAL, signal.SIGIO)
        self._descriptors = os.open("/proc/self/fd", os.O_PATH)
        self._spare: list[tuple[int, Credentials | None]] = []
        self._most_pending = resource.getrlimit(resource.RLIMIT_SIGPENDING)
        # A runner records one attempt at a time. This must call `take`.
        self.listener: Callable[[], object] = self.take
        loop.watch(self._fd, self._ring)

    def _ring(self) -> None:
        self.listener()

    def open(self, owner: Credentials | None) -> tuple[int, int]:
        """Return the two ends of a pipe for this user. Ours is non-blocking and signals writes."""
        while self._spare:
            ours, last_owner = self._spare.pop()
            if last_owner == owner:  # another user might still hold a reading end
                with suppress(OSError):
                    return ours, os.open(str(ours), os.O_WRONLY, dir_fd=self._descriptors)
            os.close(ours)
        ours, theirs = os.pipe()
        fcntl.fcntl(ours, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(ours, fcntl.F_SETSIG, _SIGNAL)
        fcntl.fcntl(ours, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        if owner:  # or the task could not open /dev/stdout
            os.fchown(theirs, *owner[:2])
        return ours, theirs

    def give_back(self, pipe: int, owner: Credentials | None) -> None:
        """Keep a pipe that was read to its end. Opening it again costs half of making another."""
        self._spare.append((pipe, owner))

    def take(self) -> list[int]:
        """Return the descriptor of each write since the last call. Some may be missing."""
        writes: list[int] = []
        for _ in range(1024):  # more than full pipes can stand for
            try:
                data = os.read(self._fd, _AT_ONCE)
            except BlockingIOError:
                break
            writes += memoryview(data).cast("i")[5 :: _INFO // 4]
            if len(data) < _AT_ONCE:
                break
        return writes

    def restrain(self, is_restrained: bool) -> None:
        """Leave most of our user's quota of pending signals to others. No task may inherit this."""
        soft, hard = self._most_pending
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (soft // 4 if is_restrained else soft, hard))


@cache
def pipes_of(loop: Loop) -> Pipes:
    return Pipes(loop)


def interleave(
    unsorted: dict[int, bytes], older: list[int], newer: list[int]
) -> tuple[list[tuple[int, bytes]], list[int]]:
    """Take bytes out of `unsorted`, and return them in order with the writes that are yet to come.

    The writes in `older` came before the pipes were last read, and those in `newer` may have come
    after. Bytes that may follow a write which has not been read stay in `unsorted`.
    """
    writes = [pipe for pipe in older + newer if pipe in unsorted]
    settled = len(writes) - sum(pipe in unsorted for pipe in newer)
    runs: list[tuple[int, bytes]] = []
    left, taken = Counter(writes), dict.fromkeys(unsorted, 0)
    unread: list[int] = []
    if len(left) == 1:
        unread = writes[max(unsorted[writes[0]].count(b"\n"), settled) :]
    for number, pipe in enumerate(writes if len(left) > 1 else ()):
        data, start = unsorted[pipe], taken[pipe]
        if start == len(data) and number >= settled:
            for each, length in taken.items():
                unsorted[each] = unsorted[each][length:]
            return runs, writes[number:]
        left[pipe] -= 1
        taken[pipe] = (left[pipe] and data.find(b"\n", start) + 1) or len(data)
        if start < len(data):
            runs.append((pipe, data[start : taken[pipe]]))
    for pipe, data in unsorted.items():
        if taken[pipe] < len(data):
            runs.append((pipe, data[taken[pipe] :]))
        unsorted[pipe] = b""
    return runs, unread
