"""The guard's loop: it answers the opens that wait, and the daemon.

The daemon sends one byte, with a directory's descriptor where that applies, and gets one back.
"""

import os
import resource
import select
import signal
import socket
import struct
import time
from contextlib import suppress
from typing import NamedTuple

from spoold import __version__
from spoold.intake.guard import kernel
from spoold.intake.guard.kernel import DeadMansSwitch, Fanotify, Inotify
from spoold.intake.guard.tracker import Tracker
from spoold.process.kernel import set_name

GREETING = __version__.encode().ljust(32)
ADD, ADD_REMOTE, REMOVE, REMOVE_OTHERS, BYPASS, QUIT = b"+", b"r", b"-", b"=", b"b", b"q"
FULL, PARTIAL, NONE = b"f", b"p", b"n"

_LONGEST_HOLD = 1.9  # after which the kernel kills a guard that has stalled, and so frees all opens
_LONGEST_WAIT = 1.4  # of one writer for another
_TICK, _BUSY_TICK = 0.6, 0.02
_BURST_MILLISECONDS = 1
_LINGER = 60.0  # without a daemon
_OPENS_AT_ONCE, _MOST_WAITING = 32, 1000  # each costs a descriptor

Key = tuple[int, int]  # a directory's device and inode


class HeldOpen(NamedTuple):
    """An open that has yet to be allowed."""

    fd: int
    thread: int
    since: float


def serve(socket_path: str) -> None:
    set_name(b"spoold-guard")
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when a writer breaks a lease
    os.umask(0o077)
    with suppress(OSError):
        os.nice(-10)  # writers wait for us
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = GuardServer(socket.socket(fileno=0), socket_path, most_files)
    server.run()
    os._exit(0)  # all at once, since the daemon takes the end of its connection for ours


class GuardServer:
    def __init__(self, listener: socket.socket, path: str, most_files: int) -> None:
        self._listener = listener
        self._path = path
        self._daemon: socket.socket | None = None
        self._daemon_pid = -1
        self._alone_since = time.monotonic()
        self._inotify = Inotify()
        self._fanotify: Fanotify | None = None
        with suppress(OSError):  # it needs CAP_SYS_ADMIN
            self._fanotify = Fanotify()
        # The kernel refuses an open that it cannot give us a descriptor for.
        self._most_waiting = min(_MOST_WAITING, most_files // 4)
        room = most_files - self._most_waiting - 2 * _OPENS_AT_ONCE
        self._tracker = Tracker(self._inotify, self._fanotify, room)
        self._switch = DeadMansSwitch()
        self._waiting: list[HeldOpen] = []
        self._directories: dict[Key, tuple[int, bool]] = {}  # each with whether it is local
        self._watches: dict[Key, int] = {}  # of those that no other guard has
        self._named: set[Key] = set()  # by the present daemon
        self._everything, self._opens = select.poll(), select.poll()
        for fd in (listener.fileno(), self._inotify.fd):
            self._everything.register(fd, select.POLLIN)
        if self._fanotify:
            for poll in (self._everything, self._opens):
                poll.register(self._fanotify.fd, select.POLLIN)

    def run(self) -> None:
        last_tick, in_burst = 0.0, False
        while True:
            now = time.monotonic()
            if now > last_tick + _TICK / 4 or self._waiting:
                last_tick, in_burst = now, False
                oldest = self._waiting[0].since if self._waiting else now
                self._switch.set(max(oldest + _LONGEST_HOLD - now, 0.3))
                if not self._tick(now):
                    return
            # In a burst, each open brings us up to date: the other events need not wake us.
            if not (in_burst and self._opens.poll(_BURST_MILLISECONDS)):
                pause = _BUSY_TICK if self._waiting or self._tracker.has_work else _TICK
                for fd, _ in self._everything.poll(0 if self._tracker.is_behind else 1000 * pause):
                    if fd == self._listener.fileno():
                        self._accept()
                    elif self._daemon and fd == self._daemon.fileno() and not self._obey():
                        return
            in_burst = self._answer_opens()

    def _answer_opens(self) -> bool:
        """Let each open go on, unless it waits for a writer. Tell whether more are likely."""
        if not (fanotify := self._fanotify):
            self._tracker.catch_up()
            return False
        new, now = fanotify.read(_OPENS_AT_ONCE), time.monotonic()
        had_events = self._tracker.catch_up()  # second, so it covers all that came before those
        opens, self._waiting = self._waiting + [HeldOpen(*each, now) for each in new], []
        for each in opens:
            can_wait = now < each.since + _LONGEST_WAIT and len(self._waiting) < self._most_waiting
            with suppress(OSError):
                if each.thread == self._daemon_pid:
                    self._tracker.before_taking()
                elif (
                    can_wait and each.since < now and self._tracker.is_being_written(each.fd)
                ) or not self._tracker.before_open(each.fd, each.thread, can_wait=can_wait):
                    self._waiting.append(each)
                    continue
            fanotify.allow(each.fd)
        return not self._waiting and (bool(new) or had_events) and not self._tracker.has_arrivals

    def _tick(self, now: float) -> bool:
        """Take over from other guards that have ended, and tell whether to go on."""
        if len(self._watches) < len(self._directories):
            for key in self._directories.keys() - self._watches.keys():
                self._guard(key)
        is_expected = now < self._alone_since + _LINGER
        return bool(self._daemon) or (is_expected and os.path.exists(self._path))

    def _accept(self) -> None:
        self._hang_up()
        with suppress(OSError):
            self._daemon, _ = self._listener.accept()
            self._everything.register(self._daemon, select.POLLIN)
            self._daemon.setblocking(False)
            credentials = self._daemon.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            self._daemon_pid, self._named = struct.unpack("3i", credentials)[0], set()
            self._daemon.send(GREETING)

    def _hang_up(self) -> None:
        if self._daemon:
            self._everything.unregister(self._daemon)
            self._daemon.close()
            self._daemon, self._daemon_pid, self._alone_since = None, -1, time.monotonic()

    def _obey(self) -> bool:
        """Do what the daemon asks, and tell whether to go on."""
        assert self._daemon
        try:
            order, fds, _, _ = socket.recv_fds(self._daemon, 1, 1)
            if order != QUIT:
                bypass = self._bypass(fds) if order == BYPASS else []
                socket.send_fds(self._daemon, [self._carry_out(order, fds)], bypass)
                for fd in bypass:
                    os.close(fd)
        except BlockingIOError:
            return True
        except OSError:
            order = b""
        if not order:
            self._hang_up()
        return order != QUIT

    def _bypass(self, directories: list[int]) -> list[int]:
        with suppress(OSError):
            return [self._fanotify.bypass(fd) for fd in directories if self._fanotify]
        return []

    def _carry_out(self, order: bytes, fds: list[int]) -> bytes:
        for key in self._directories.keys() - self._named if order == REMOVE_OTHERS else ():
            self._remove(key)
        if not fds:
            return NONE
        try:
            status = os.fstat(fds[0])
            key = status.st_dev, status.st_ino
            if order == REMOVE:
                self._remove(key)
            if order not in (ADD, ADD_REMOTE):
                return NONE
            if key not in self._directories:  # opened anew, so that its lock is ours alone
                self._directories[key] = os.open(".", os.O_RDONLY, dir_fd=fds[0]), order == ADD
            self._named.add(key)
            return self._guard(key)
        except OSError:
            return NONE
        finally:
            os.close(fds[0])

    def _guard(self, key: Key) -> bytes:
        """Guard a directory, unless another daemon's guard does: two would each keep a copy."""
        fd, is_local = self._directories[key]
        try:
            if key not in self._watches and kernel.lock_alone(fd):
                self._directories[key] = fd, (is_local := is_local and self._hold_opens(fd))
                self._watches[key] = self._tracker.add(fd, holds_opens=is_local)
        except OSError:
            return NONE
        return FULL if is_local and self._fanotify else PARTIAL

    def _hold_opens(self, directory: int) -> bool:
        with suppress(OSError):
            if self._fanotify:
                self._fanotify.add(directory)
                return True
        return False

    def _remove(self, key: Key) -> None:
        if key in self._watches:
            self._tracker.remove(self._watches.pop(key))
        if key in self._directories:
            fd, _ = self._directories.pop(key)
            if self._fanotify:
                self._fanotify.remove(fd)
            os.close(fd)
