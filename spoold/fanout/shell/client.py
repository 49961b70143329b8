"""A shell process that calls the functions: the script itself, or one of its subshells."""

import os
from collections.abc import Callable

from spoold.fanout.outlet import Outlet
from spoold.process.watcher import PidWatcher
from spoold.reporting.text import printable
from spoold.system import procfs
from spoold.system.loop import Loop

_PIPE_CAPACITY = 64 * 1024


class ShellClient:
    """Has a pipe for requests and one for replies. A new request replaces an unanswered one.

    A request is words that end with a NUL: how many follow the next, `$!`, the request's number,
    one for the shell's own use, a verb, and its arguments. A reply is the line `NUMBER:STATUS`,
    which may go on with a token. Lines `NUMBER:say TEXT` may come before it.
    """

    def __init__(
        self,
        loop: Loop,
        lineage: list[int],
        hosts: list[bytes],
        asked: Callable[["ShellClient", bytes, list[bytes]], None],
        ended: Callable[["ShellClient"], None],
    ) -> None:
        self.pid = pid = lineage[0]
        self.lineage = lineage  # its pid and those of its ancestors
        self.hosts = hosts  # the keys of the jobs that it is part of, the outermost first
        self.job_key = b""  # of the job that its last request asked for, if it asked for one
        self.last_pid = 0  # its `$!`, as of its last request
        self.number = b""  # of that request
        self.is_blocked = False  # that request has had no reply
        self._loop = loop
        self._asked = asked
        self._words: list[bytes] = [b""]  # the last one is incomplete
        identity = os.open(f"/proc/{pid}", os.O_PATH)  # unlike the pid, it is never used again
        self._requests, self._replies = two_way_pipe(), two_way_pipe()
        self.fds = identity, self._requests, self._replies
        self._outlet = Outlet(loop)
        self.watcher = PidWatcher(loop, pid, lambda: ended(self))
        loop.watch(self._requests, self._read)

    def children(self) -> set[int]:
        """Return the pids of its children. A kernel that keeps no list leaves us only `$!`."""
        listed = procfs.read(f"{self.pid}/task/{self.pid}/children")
        return set(map(int, listed.split()))

    def reply(self, status: int, rest: str = "") -> None:
        self.is_blocked = False
        self._outlet.write(self._replies, b"%b:%d %b\n" % (self.number, status, rest.encode()))

    def say(self, message: str) -> None:
        """Have the shell print a message, before the reply."""
        line = f"spoold: {printable(message)}\n".encode()
        self._outlet.write(self._replies, b"%b:say %b" % (self.number, line))

    def close(self) -> None:
        self.watcher.close()
        for fd in self.fds:
            self._loop.unwatch(fd)
            os.close(fd)

    def _read(self) -> None:
        words = self._words
        words += (words.pop() + read_now(self._requests)).split(b"\0")
        while words[0].isdigit():
            end = int(words[0]) + 2
            if len(words) <= end:
                return
            _, last_pid, self.number, _, verb, *rest = words[:end]
            del words[:end]
            self.last_pid = int(last_pid)
            self.is_blocked = True
            self._asked(self, verb, rest)


def two_way_pipe() -> int:
    """Return one descriptor for both ends of a pipe, which a shell opens through /proc."""
    ends = os.pipe()
    fd = os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR | os.O_NONBLOCK)
    for end in ends:
        os.close(end)
    return fd


def read_now(fd: int) -> bytes:
    try:
        return os.read(fd, _PIPE_CAPACITY)
    except BlockingIOError:
        return b""
