"""Learning of writes to pipes, and in which order they came.

Two pipes do not tell which of them was written first, and the order of reading misplaces an error
message between two `echo`s about one time in four. But with O_ASYNC and F_SETSIG the kernel queues
a real-time signal for each write, which names the descriptor, and those signals keep their order.
"""

import fcntl
import os
import resource
import signal
from collections import Counter
from collections.abc import Callable
from functools import cache
from io import BytesIO

from spoold.model.launch import Credentials
from spoold.system import kernel
from spoold.system.loop import Loop

_SIGNAL = int(signal.SIGRTMIN)
_INFO_SIZE = 128  # of a signalfd_siginfo, whose sixth 32-bit field is the descriptor
_READ_SIZE = 128 * _INFO_SIZE
_MOST_READS = 1024  # enough for as many writes as two full pipes can hold


class Pipes:
    """Makes a runner's pipes, and reports the writes to them.

    A runner has one of these, since the signals belong to the whole process. They stay blocked,
    and are read from a signalfd. The `Recorder` of the current attempt sets `listener`, which is
    called when there are signals and must call `take_writes`.
    """

    def __init__(self, loop: Loop) -> None:
        self._fd = kernel.signalfd(_SIGNAL, signal.SIGIO)  # SIGIO comes when the queue is full
        self._pending_limit = resource.getrlimit(resource.RLIMIT_SIGPENDING)
        self.listener: Callable[[], object] = self.take_writes
        loop.watch(self._fd, self._call_listener)

    def _call_listener(self) -> None:
        self.listener()

    def open(self, owner: Credentials | None) -> tuple[int, int]:
        """Return the two ends of a pipe for this user. Ours is non-blocking and signals writes."""
        ours, theirs = os.pipe()
        fcntl.fcntl(ours, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(ours, fcntl.F_SETSIG, _SIGNAL)
        fcntl.fcntl(ours, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)
        if owner:  # or the task could not open /dev/stdout
            os.fchown(theirs, *owner[:2])
        return ours, theirs

    def take_writes(self) -> list[int]:
        """Return the descriptor of each write since the last call. Some may be missing."""
        writes: list[int] = []
        for _ in range(_MOST_READS):
            try:
                data = os.read(self._fd, _READ_SIZE)
            except BlockingIOError:
                break
            writes += memoryview(data).cast("i")[5 :: _INFO_SIZE // 4]
            if len(data) < _READ_SIZE:
                break
        return writes

    def limit_signals(self, is_limited: bool) -> None:
        """Leave most of our user's quota of pending signals to others. No task may inherit this."""
        soft, hard = self._pending_limit
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (soft // 4 if is_limited else soft, hard))


@cache
def pipes_of(loop: Loop) -> Pipes:
    return Pipes(loop)


def interleave(
    unsorted: dict[int, bytes], older: list[int], newer: list[int]
) -> tuple[list[tuple[int, bytes]], list[int]]:
    """Take bytes out of `unsorted`, and return them in order, with the writes that are unread.

    The writes in `older` came before the pipes were last read, and those in `newer` may have come
    after. A signal does not give its write's length, so each write is taken to be one line, and
    the last to a pipe to be all the rest. Bytes that follow an unread write stay in `unsorted`.
    """
    older = [pipe for pipe in older if pipe in unsorted]
    writes = older + [pipe for pipe in newer if pipe in unsorted]
    remaining = Counter(writes)
    rests = {pipe: BytesIO(data) for pipe, data in unsorted.items()}
    runs: list[tuple[int, bytes]] = []
    unread: list[int] = []
    if len(remaining) == 1:  # the usual case, in which there is nothing to sort
        lines = unsorted[writes[0]].count(b"\n")
        unread = writes[max(lines, len(older)) :]
    else:
        for number, pipe in enumerate(writes):
            remaining[pipe] -= 1
            data = rests[pipe].readline() if remaining[pipe] else rests[pipe].read()
            if data:
                runs.append((pipe, data))
            elif number >= len(older):
                unsorted.update({each: rest.read() for each, rest in rests.items()})
                return runs, writes[number:]
    for pipe, rest in rests.items():
        unsorted[pipe] = b""
        if data := rest.read():
            runs.append((pipe, data))
    return runs, unread
